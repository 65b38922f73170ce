"""The monitoring alerts that are active, so that each episode of an alert is one event."""

from collections.abc import Collection

from sqlalchemy import Column, Integer, Table, Text

from app.storage.columns import metadata
from app.storage.database import Connection, build_upsert

alert_episodes = Table(
    "alert_episodes",
    metadata,
    Column("product", Text, primary_key=True),
    Column("alert", Text, primary_key=True),
    Column("first_day", Integer, nullable=False),  # ordinals (`date.toordinal`)
    Column("last_day", Integer, nullable=False),
)


def update_episodes(
    connection: Connection, product: str, active_alerts: Collection[str], today: int, max_gap_days: int
) -> dict[str, int]:
    """Start or extend an episode for each of `active_alerts`, and return each episode's first day.

    End the episodes of other alerts that were last active over `max_gap_days` ago.
    """
    columns = alert_episodes.c
    is_ended = columns.alert.not_in(active_alerts) & (columns.last_day < today - max_gap_days)
    connection.execute(alert_episodes.delete().where(columns.product == product, is_ended))
    upsert = (
        build_upsert(connection, alert_episodes)
        .values(product=product, first_day=today, last_day=today)
        .on_conflict_do_update(index_elements=["product", "alert"], set_={"last_day": today})
        .returning(columns.first_day)
    )
    return {
        alert: connection.execute(upsert, {"alert": alert}).scalar_one() for alert in sorted(active_alerts)
    }
