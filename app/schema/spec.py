"""The spec: an analyst's configuration for a file of past loans. Unset values are inferred."""

import datetime
import re
from collections.abc import Mapping
from itertools import chain, pairwise
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, field_validator

from app.schema.fields import FieldType, IfMissing, Monotone, MonotoneMode, Role
from app.schema.parsing import DateOrder, DecimalMark, normalise_level, normalise_name
from app.schema.validation import StrictModel, load_toml, sanitise_name, validate_model

MAX_DERIVED_FIELDS = 200
_DERIVED_NAME = re.compile(r"\w+( \w+)*")
_MAX_DERIVED_NAME_LENGTH = 80
_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}
_DECIMAL_MARKS = {"point": ".", "dot": ".", "comma": ","}


def _coerce_to_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) else value


def _coerce_to_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


Text = Annotated[str, BeforeValidator(_coerce_to_text)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_coerce_to_list)]
ShortText = Annotated[str, pydantic.Field(max_length=500, pattern=r"^[^\x00]*$")]


class ReadOptions(StrictModel):
    """File format options, for what cannot be detected from the content."""

    no_header: bool = False
    encoding: str | None = None
    sheet: Text | None = None  # a name, or a 1-based position
    separator: str | None = None
    decimal: DecimalMark | None = None  # disambiguates 1.200 and 1,200
    date_order: DateOrder | None = None  # disambiguates 03/04/2020

    @field_validator("separator")
    @classmethod
    def _parse_separator(cls, value: str | None) -> str | None:
        if value is None:
            return None
        separator = _SEPARATORS.get(value.lower(), value)
        if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\r\n\0':
            raise ValueError("must be comma, semicolon, tab, pipe, space or one punctuation mark")
        return separator

    @field_validator("decimal", "date_order", mode="before")
    @classmethod
    def _normalise_option_name(cls, value: object) -> object:
        return _DECIMAL_MARKS.get(value.lower(), value.lower()) if isinstance(value, str) else value


class DaysPastDue(StrictModel):
    """An outcome derived from each loan's worst arrears within the outcome window."""

    column: str
    bad_above: int = pydantic.Field(default=90, ge=0)
    good_up_to: int = pydantic.Field(default=30, ge=0)
    as_of: datetime.date | None = None  # when the arrears were measured; defaults to today

    @pydantic.model_validator(mode="after")
    def _check_threshold_order(self) -> DaysPastDue:
        if self.good_up_to > self.bad_above:
            raise ValueError("good_up_to must not be above bad_above")
        return self


class FieldSpec(StrictModel):
    """The attributes of a `Field` that an analyst may set. None means inferred."""

    type: FieldType | None = None
    role: Role | None = None
    why: ShortText | None = None
    protected_as: ShortText | None = None  # "" overrides detection by name: not protected
    leak_check: bool | None = None  # exclude this feature if it leaks the outcome
    label: ShortText | None = None
    required: bool | None = None
    percent: bool | None = None
    unit: ShortText | None = None
    ordinal: bool | None = None
    missing_values: Texts | None = None
    lowest: float | None = None
    highest: float | None = None
    special: Annotated[tuple[float, ...], BeforeValidator(_coerce_to_list)] | None = None
    edges: tuple[float, ...] | None = None
    groups: tuple[Annotated[tuple[Text, ...], pydantic.Field(min_length=1)], ...] | None = None
    force: bool | None = None  # keep the field on the card, whatever selection finds
    monotone: Monotone | Literal["none"] | None = None
    if_missing: IfMissing | None = None
    reason: ShortText | None = None
    reason_code: ShortText | None = None

    @field_validator("edges")
    @classmethod
    def _check_increasing_edges(cls, edges: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if edges and any(low >= high for low, high in pairwise(edges)):
            raise ValueError("must rise from each edge to the next")
        return edges

    @field_validator("groups")
    @classmethod
    def _check_disjoint_groups(
        cls, groups: tuple[tuple[str, ...], ...] | None
    ) -> tuple[tuple[str, ...], ...] | None:
        level_keys = set()
        for level in chain.from_iterable(groups or ()):
            if (key := normalise_level(level, frozenset())) in level_keys:
                raise ValueError(f'the level "{sanitise_name(level)}" is listed more than once')
            level_keys.add(key)
        return groups

    @field_validator("highest")
    @classmethod
    def _check_bounds_order(cls, highest: float | None, info: pydantic.ValidationInfo) -> float | None:
        lowest = info.data.get("lowest")
        if highest is not None and lowest is not None and highest < lowest:
            raise ValueError("must not be below lowest")
        return highest


class Spec(StrictModel):
    target: Text | None = None
    bad: Texts = ()
    good: Texts = ()
    days_past_due: DaysPastDue | None = None  # instead of target, bad and good
    window_months: int = pydantic.Field(default=12, ge=1, le=600)  # until a loan's outcome is known
    id: Texts = ()
    date: Text | None = None
    test_from: datetime.date | None = None  # the first day of the out-of-time sample
    refit: bool = True  # False stores the models that were measured, which have not seen the test set
    weight: Text | None = None
    bad_rate: float | None = pydantic.Field(default=None, gt=0, lt=1)
    monotone: MonotoneMode = "auto"  # whether fields with no stated direction get one
    score_protected: bool = False
    protected_checked: bool = False  # the analyst confirms that no scored column is protected
    reused: bool = False  # written for an earlier file, so absent columns and target values are not errors
    reading: ReadOptions = ReadOptions()
    derived: dict[str, str] = pydantic.Field(default={}, max_length=MAX_DERIVED_FIELDS)  # name to expression
    fields: dict[str, FieldSpec] = {}  # noqa: RUF012
    models: dict[str, dict[str, Any]] = {}  # noqa: RUF012  # by family; validated by training

    @field_validator("derived")
    @classmethod
    def _check_derived_names(cls, derived: dict[str, str]) -> dict[str, str]:
        used_keys = {"", "today"}
        for name in derived:
            if len(name) > _MAX_DERIVED_NAME_LENGTH or not _DERIVED_NAME.fullmatch(name):
                raise ValueError(
                    f"'{sanitise_name(name)}' must be at most {_MAX_DERIVED_NAME_LENGTH} letters, digits, "
                    "underscores and single spaces"
                )
            if normalise_name(name) in used_keys:
                raise ValueError(f"'{name}' is reserved, or is given more than once")
            used_keys.add(normalise_name(name))
        return derived

    @property
    def column_fields(self) -> dict[str, FieldSpec]:
        """The entries of `fields` that are columns of the file, and not derived."""
        derived_keys = set(map(normalise_name, self.derived))
        return {name: spec for name, spec in self.fields.items() if normalise_name(name) not in derived_keys}


def _drop_unset_options(options: Mapping[str, object]) -> dict[str, object]:
    return {
        name: value
        for name, value in options.items()
        if value is not None and value is not False and value not in ("", [], ())
    }


def parse_read_options(options: Mapping[str, object]) -> ReadOptions:
    """Validate the `ReadOptions` keys in `options`, and ignore the other keys."""
    read_options = {
        name: value
        for name, value in _drop_unset_options(options).items()
        if name in ReadOptions.model_fields
    }
    return validate_model(ReadOptions, read_options, "options")


def apply_options(spec: Spec, options: Mapping[str, object]) -> Spec:
    """Return `spec` overridden by `options` (see `data_options`). None, False and empty mean unset."""
    content = spec.model_dump()
    overrides = _drop_unset_options(options)
    for name in overrides.keys() & ReadOptions.model_fields:
        content["reading"][name] = overrides.pop(name)
    if overrides.get("target", spec.target) != spec.target:
        content |= {"days_past_due": None, "good": ()}
    if (bad := overrides.get("bad")) and validate_model(Spec, {"bad": bad}, "spec").bad != spec.bad:
        content["good"] = ()  # the good values were the complement of the previous bad values
    for role in overrides.keys() & {"date", "weight"}:  # one column at most has each of these roles
        for field in content["fields"].values():
            if field["role"] == role:
                field["role"] = "ignored"
    return validate_model(Spec, content | overrides, "spec")


def build_spec(toml_text: str | None, options: Mapping[str, object]) -> Spec:
    return apply_options(load_toml(Spec, toml_text, "spec") if toml_text else Spec(), options)
