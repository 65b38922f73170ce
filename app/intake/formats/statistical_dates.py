"""Dates in SAS, SPSS and Stata files, which are numbers with a display format.

pyreadstat's own conversion omits common formats, such as MONYY, MOYR and %tm.
"""

import re
from datetime import datetime

import polars as pl

from app.intake.formats.signatures import StatisticalFormat

_SAS_AND_STATA_EPOCH, _SPSS_EPOCH = datetime(1960, 1, 1), datetime(1582, 10, 14)
_SECOND_MS, _DAY_MS = 1_000, 86_400_000
# Milliseconds per stored unit, by display format. The first match applies.
_SAS_UNITS = {
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM|EURDFDT|(E|B|IS)8601(D[TNXZ]|LX)": _SECOND_MS,
    r"DATE|DDMMYY|MMDDYY|YYMM|MMYY|MONYY|YYMON|YYQ|WEEKDAT|WORDDAT|JULIAN|NLDATE|EURDF|(E|B|IS)8601DA": _DAY_MS,
}
_UNITS_BY_FORMAT: dict[StatisticalFormat, dict[str, int]] = {
    "sas7bdat": _SAS_UNITS,
    "xport": _SAS_UNITS,
    "sav": {r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR": _SECOND_MS},
    "dta": {r"%-?t?d": _DAY_MS, r"%-?tc(?!HH:MM(:SS)?$)": 1},
}
_STATA_PERIODS_PER_YEAR = {"w": 52, "m": 12, "q": 4, "h": 2}


def _convert_stata_periods(values: pl.Series, periods_per_year: int) -> pl.Series:
    periods = pl.lit(values).floor().cast(pl.Int64)
    year, period_index = _SAS_AND_STATA_EPOCH.year + periods // periods_per_year, periods % periods_per_year
    if periods_per_year == _STATA_PERIODS_PER_YEAR["w"]:
        return pl.select(pl.date(year, 1, 1) + pl.duration(weeks=period_index)).to_series()
    return pl.select(pl.date(year, period_index * (12 // periods_per_year) + 1, 1)).to_series()


def format_dates(values: pl.Series, file_format: StatisticalFormat, display_format: str) -> pl.Series | None:
    """Return numeric `values` as ISO 8601 text, or None if `display_format` is not a date format."""
    if period := re.match(r"%-?t([wmqh])", display_format):
        return _convert_stata_periods(values, _STATA_PERIODS_PER_YEAR[period[1]]).cast(pl.String)
    epoch = _SPSS_EPOCH if file_format == "sav" else _SAS_AND_STATA_EPOCH
    for pattern, unit_ms in _UNITS_BY_FORMAT[file_format].items():
        if re.match(pattern, display_format, re.IGNORECASE):
            elapsed_ms = (pl.lit(values).cast(pl.Float64) * unit_ms).round().cast(pl.Int64)
            timestamps = pl.lit(epoch, pl.Datetime("ms")) + elapsed_ms.cast(pl.Duration("ms"))
            return pl.select(timestamps.dt.to_string("%F %T").str.strip_suffix(" 00:00:00")).to_series()
    return None
