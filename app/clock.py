"""Timestamps: UTC, with millisecond precision."""

from datetime import UTC, datetime


def get_current_time() -> datetime:
    now = datetime.now(UTC)
    return now.replace(microsecond=now.microsecond // 1000 * 1000)


def format_timestamp(value: datetime) -> str:
    """Format `value` like 2027-01-02T10:15:00.123Z. These timestamps sort chronologically as text."""
    return value.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
