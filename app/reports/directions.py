"""The wording of a field's direction, shared by `inspect`, the console and the report."""

from app.reports.formatting import format_amount
from app.schema.directions import Direction, DirectionSource
from app.schema.fields import Field

SOURCE_NAMES: dict[DirectionSource, str] = {"spec": "the spec", "name": "its name", "data": "the data"}


def describe_direction(direction: Direction, field: Field) -> str:
    """Return a lower-case clause such as "risk rises with the value"."""
    if direction.shape in ("peak", "valley"):
        before, after = ("rises", "falls") if direction.shape == "peak" else ("falls", "rises")
        return f"risk {before} up to {format_amount(direction.turn)}, then {after}"
    verb = "rises" if direction.shape == "increasing" else "falls"
    is_yes_no = field.flag or field.type == "category"
    return f"risk {verb} {'from no to yes' if is_yes_no else 'with the value'}"
