"""Number formatting for reports. An unknown value is shown as a dash."""

import math
import re

UNKNOWN_PLACEHOLDER = "–"


def format_decimal(value: float | None, decimals: int = 3, *, signed: bool = False) -> str:
    if value is None or not math.isfinite(value):
        return UNKNOWN_PLACEHOLDER
    sign = "+" if signed and round(value, decimals) else ""
    return f"{value:{sign}z,.{decimals}f}".replace("-", "−")


def format_count(value: float | None) -> str:
    return format_decimal(value, 0)


def format_percent(share: float | None, decimals: int = 1) -> str:
    return (
        UNKNOWN_PLACEHOLDER
        if share is None or not math.isfinite(share)
        else f"{format_decimal(100 * share, decimals)}%"
    )


def format_amount(value: float | None) -> str:
    """Format a field value: without decimals from 10,000 up, and to five significant digits below."""
    if value is None or not math.isfinite(value) or abs(value) >= 10_000:
        return format_count(value)
    return f"{value:z.5g}".replace("-", "−")


def format_p_value(p_value: float | None) -> str:
    return "< 0.001" if p_value is not None and p_value < 0.001 else format_decimal(p_value)


def format_bin_name(label: str, max_length: int) -> str:
    """Truncate `label` to `max_length`, since a bin may hold thousands of levels."""
    if len(label) > max_length:
        return f"{label[:max_length].rsplit(', ', 1)[0]}…"
    return re.sub(r"(?<=^\()-inf(?=, )|(?<=, )inf(?=\)$)", lambda end: "−∞" if "-" in end[0] else "∞", label)
