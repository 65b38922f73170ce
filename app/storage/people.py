"""The `people` table: staff who have signed in through OpenID Connect. Rows are never deleted."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import JSON, Column, Index, Integer, Table, Text, select

from app.clock import get_current_time
from app.storage.columns import UtcDateTime, metadata
from app.storage.database import Connection, build_upsert

people = Table(
    "people",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("issuer", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("csrf_secret", Text, nullable=False),
    Column("groups", JSON, nullable=False),
    Column("signed_in_at", UtcDateTime, nullable=False),
    Index("people_by_subject", "issuer", "subject", unique=True),
)


class PersonRow(NamedTuple):
    id: int
    issuer: str
    subject: str
    name: str
    csrf_secret: str
    groups: list[str]  # those that had a role at the latest sign-in
    signed_in_at: datetime


def add_person(
    connection: Connection, issuer: str, subject: str, name: str, groups: list[str], csrf_secret: str
) -> None:
    """Insert a person, unless one with this `issuer` and `subject` exists."""
    insert = build_upsert(connection, people).values(
        issuer=issuer,
        subject=subject,
        name=name,
        groups=groups,
        csrf_secret=csrf_secret,
        signed_in_at=get_current_time(),
    )
    connection.execute(insert.on_conflict_do_nothing())


def update_person(connection: Connection, issuer: str, subject: str, **changes: object) -> PersonRow | None:
    update = people.update().where(people.c.issuer == issuer, people.c.subject == subject).values(changes)
    row = connection.execute(update.returning(*people.c)).first()
    return PersonRow(*row) if row else None


def find_person(connection: Connection, person_id: int) -> PersonRow | None:
    row = connection.execute(select(people).where(people.c.id == person_id)).first()
    return PersonRow(*row) if row else None


def list_people(connection: Connection) -> list[PersonRow]:
    return [
        PersonRow(*row) for row in connection.execute(select(people).order_by(people.c.name, people.c.id))
    ]
