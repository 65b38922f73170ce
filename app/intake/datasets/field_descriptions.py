"""The description of a field that `inspect` and the training results show."""

from app.anonymity import anonymise_range
from app.intake.datasets.schemas import FieldDescription
from app.intake.inference.columns import Column
from app.schema.fields import Field

_MAX_LEVELS_LISTED = 20


def simplify_number(number: float) -> float:
    """Return an integral `number` as an int, so that it is printed as 36 instead of 36.0."""
    return int(number) if number.is_integer() and abs(number) < 1e15 else number


def describe_field(field: Field, column: Column) -> FieldDescription:
    description = FieldDescription(
        name=field.name, type=field.type, role=field.role, missing=int((~column.is_present).sum())
    )
    if field.type == "number" and len(amounts := column.select_amounts(field.special)):
        description["min"], description["max"] = map(simplify_number, anonymise_range(amounts))
    if field.type == "category":
        description["distinct"] = column.distinct_count
    if field.why:
        description["why"] = field.why
    if field.protected_as:
        description["protected_as"] = field.protected_as
    if field.required:
        description["required"] = True
    if field.percent:
        description["percent"] = True
    if field.unit:
        description["unit"] = field.unit
    if field.special:
        description["special"] = list(map(simplify_number, field.special))
    if field.levels:
        description["levels"] = list(field.levels[:_MAX_LEVELS_LISTED])
    if field.flag or field.yes_no_codes is not None:
        description["yes_no"] = True
    return description
