"""Challenges, and the cached extracts of the decisions made during each."""

from datetime import datetime
from typing import Literal, NamedTuple

from sqlalchemy import (
    JSON,
    Column,
    ColumnElement,
    Float,
    ForeignKey,
    Integer,
    LargeBinary,
    Table,
    Text,
    cast,
    func,
    select,
)

from app.clock import get_current_time
from app.storage import bulk
from app.storage.columns import Identifier, UtcDateTime, metadata
from app.storage.database import Connection, build_upsert
from app.storage.decisions import decisions, reviews

EndReason = Literal["stopped", "promotion", "rollback", "policy_change"]

challenges = Table(
    "challenges",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("product", Text, ForeignKey("products.name"), nullable=False),
    Column("champion_model_version", Integer, nullable=False),
    Column("champion_policy_version", Integer, nullable=False),
    Column("model_version", Integer, nullable=False),
    Column("policy_version", Integer, nullable=False),
    Column("share", Float, nullable=False),
    Column("salt", Text, nullable=False),  # never shown: with it, a caller could choose an arm
    Column("started_by", Text, nullable=False),
    Column("started_at", UtcDateTime, nullable=False),
    Column("ended_by", Text),
    Column("ended_at", UtcDateTime),
    Column("end_reason", Text),
)
extracts = Table(
    "challenge_extracts",
    metadata,
    Column("challenge_id", Integer, ForeignKey("challenges.id"), primary_key=True),
    Column("after_id", Identifier, primary_key=True),  # covers the decisions with after_id < id <= last_id
    Column("last_id", Identifier, nullable=False),
    Column("decision_count", Integer, nullable=False),  # in that range, with an arm or not
    Column("content", LargeBinary, nullable=False),
)


class ChallengeRow(NamedTuple):
    id: int
    product: str
    champion_model_version: int
    champion_policy_version: int
    model_version: int
    policy_version: int
    share: float
    salt: str
    started_by: str
    started_at: datetime
    ended_by: str | None
    ended_at: datetime | None
    end_reason: EndReason | None


class ExtractRange(NamedTuple):
    after_id: str
    last_id: str
    decision_count: int


class ArmDecisionRow(NamedTuple):
    id: str
    application_id: str
    borrower_id: str | None
    test: bool
    model_version: int
    policy_version: int
    decision: str
    arm: str | None


def add_challenge(connection: Connection, **columns: object) -> ChallengeRow:
    insert = challenges.insert().values(**columns, started_at=get_current_time()).returning(challenges)
    return ChallengeRow._make(connection.execute(insert).one())


def get_challenge(connection: Connection, challenge_id: int) -> ChallengeRow:
    query = select(challenges).where(challenges.c.id == challenge_id)
    return ChallengeRow._make(connection.execute(query).one())


def list_challenges(connection: Connection, product: str) -> list[ChallengeRow]:
    """Return the newest first."""
    query = select(challenges).where(challenges.c.product == product).order_by(challenges.c.id.desc())
    return list(map(ChallengeRow._make, connection.execute(query)))


def mark_ended(connection: Connection, challenge_id: int, actor: str, reason: EndReason) -> None:
    update = challenges.update().where(challenges.c.id == challenge_id)
    connection.execute(update.values(ended_by=actor, ended_at=get_current_time(), end_reason=reason))


def list_arm_decisions(
    connection: Connection, product: str, after_id: str, last_id: str, limit: int
) -> list[ArmDecisionRow]:
    """Return the product's first `limit` decisions with `after_id` < id <= `last_id`."""
    arm = (
        func.json_extract(decisions.c.reply, "$.arm")
        if bulk.is_sqlite(connection)
        else func.json_extract_path_text(cast(decisions.c.reply, JSON), "arm")
    )
    query = select(*decisions.c[ArmDecisionRow._fields[:-1]], arm).where(
        decisions.c.product == product, decisions.c.id > after_id, decisions.c.id <= last_id
    )
    rows = connection.execute(query.order_by(decisions.c.id).limit(limit)).all()
    return list(map(ArmDecisionRow._make, rows))


def list_review_verdicts(connection: Connection, after_id: str, last_id: str) -> dict[str, str]:
    """Return the latest review's decision, by decision id, for `after_id` < id <= `last_id` in any product."""
    query = select(reviews.c.decision_id, reviews.c.decision).where(
        reviews.c.decision_id > after_id, reviews.c.decision_id <= last_id
    )
    return dict(connection.execute(query.order_by(reviews.c.id)).all())


def list_extract_ranges(connection: Connection, challenge_id: int) -> list[ExtractRange]:
    query = select(*extracts.c[ExtractRange._fields]).where(extracts.c.challenge_id == challenge_id)
    return list(map(ExtractRange._make, connection.execute(query.order_by(extracts.c.after_id))))


def _match_extract(challenge_id: int, id_range: ExtractRange) -> list[ColumnElement[bool]]:
    values = {"challenge_id": challenge_id, **id_range._asdict()}
    return [extracts.c[name] == value for name, value in values.items()]


def find_extract(connection: Connection, challenge_id: int, id_range: ExtractRange) -> bytes | None:
    content: bytes | None = connection.scalar(
        select(extracts.c.content).where(*_match_extract(challenge_id, id_range))
    )
    return content


def save_extract(connection: Connection, challenge_id: int, id_range: ExtractRange, content: bytes) -> None:
    insert = build_upsert(connection, extracts).values(
        challenge_id=challenge_id, content=content, **id_range._asdict()
    )
    connection.execute(insert.on_conflict_do_nothing())


def delete_extract(connection: Connection, challenge_id: int, id_range: ExtractRange) -> None:
    connection.execute(extracts.delete().where(*_match_extract(challenge_id, id_range)))


def delete_overlapping_extracts(connection: Connection, first_id: str, last_id: str) -> None:
    """Delete each extract that may hold a decision with `first_id` <= id <= `last_id`."""
    connection.execute(extracts.delete().where(extracts.c.after_id < last_id, extracts.c.last_id >= first_id))
