"""An inclusive range of UTC days, as a filter."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Self

from pydantic import Field, model_validator

from app.schema.validation import StrictModel

_MIN_DATE, _MAX_DATE = date(1970, 1, 1), date(9000, 1, 1)


class DateRange(StrictModel):
    since: date | None = Field(default=None, ge=_MIN_DATE, le=_MAX_DATE, description="The first day, in UTC.")
    until: date | None = Field(default=None, ge=_MIN_DATE, le=_MAX_DATE, description="The last day, in UTC.")

    @model_validator(mode="after")
    def _check_date_order(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError("since must not be after until")
        return self

    @property
    def start_time(self) -> datetime | None:
        return datetime.combine(self.since, time(), UTC) if self.since else None

    @property
    def end_time(self) -> datetime | None:
        """The exclusive upper bound."""
        return datetime.combine(self.until + timedelta(days=1), time(), UTC) if self.until else None
