"""The definition of each field of a product's applications."""

from collections.abc import Iterable
from functools import cached_property
from typing import Literal

from app.expressions.tree import NodeJson
from app.schema.parsing import FALSE_TOKENS, TRUE_TOKENS, normalise_level
from app.schema.validation import StrictModel

FieldType = Literal["number", "category", "date"]
Role = Literal["feature", "protected", "id", "weight", "date", "ignored"]
Monotone = Literal["increasing", "decreasing"]  # of risk, as the value rises or goes from no to yes
MonotoneMode = Literal["auto", "none"]
IfMissing = Literal["check", "score"]


_MAX_LEVELS_WITH_BASELINE = 20
_BASELINE_KEYS = ("no", "n", "none", "never", "false", "0")


def find_yes_no_codes(levels: tuple[str, ...]) -> tuple[int, int] | None:
    """Return the codes of no and yes, if `levels` has one of each and at most one other word, such as unknown."""
    keys = [normalise_level(level) or "" for level in levels] if len(levels) <= 3 else []
    no_codes, yes_codes = (
        [code for code, key in enumerate(keys) if key in tokens] for tokens in (FALSE_TOKENS, TRUE_TOKENS)
    )
    is_count = any(key[:1].isdigit() for key in keys if key not in FALSE_TOKENS | TRUE_TOKENS)  # 0, 1 and 2+
    return (no_codes[0], yes_codes[0]) if len(no_codes) == len(yes_codes) == 1 and not is_count else None


class Derivation(StrictModel):
    """How a derived field is computed."""

    expression: str  # as written in the spec
    tree: NodeJson  # what is evaluated, so that scoring needs no parser
    inputs: tuple[str, ...]  # the sent fields that it depends on, also through other derived fields
    uses_today: bool


class Field(StrictModel):
    name: str
    type: FieldType
    role: Role = "feature"
    label: str = ""
    why: str | None = None  # why an ignored field is not scored
    protected_as: str | None = None  # "age", "sex"...; set whether or not the field is scored
    required: bool = False
    percent: bool = False  # 13.5 stands for 13.5%
    unit: str = ""  # a word that may follow the number, such as "months"
    ordinal: bool = False  # durations and bounds, such as "3yrs 8mon" and "3+", are numbers of `unit`
    missing_values: tuple[str, ...] | None = None  # the spellings of missing; None means the defaults
    lowest: float | None = None  # limits: a value outside them is invalid
    highest: float | None = None
    special: tuple[float, ...] = ()  # codes that are not amounts
    edges: tuple[float, ...] | None = None  # manual bin edges
    groups: tuple[tuple[str, ...], ...] = ()  # manual bins of a category, as names from `levels`
    force: bool = False  # selection never drops the field
    monotone: Monotone | Literal["none"] | None = None  # as the spec states it
    monotone_by_name: Monotone | None = None  # as the field's name implies it
    blank_value: float | None = None  # what a blank is scored as: no, in a column of only yes and blanks
    if_missing: IfMissing = "score"  # "check": an approval must not depend on a blank
    reason: str | None = None  # the reason text for a rejected applicant
    reason_code: str | None = None  # fields that share a code make one reason
    derivation: Derivation | None = None  # set if the field is computed, and not sent

    # Learned from the training file.
    levels: tuple[str, ...] = ()  # most frequent first; kept for features, protected fields and inputs
    rare_level_count: int = 0  # levels of fewer than three loans, which are pooled and not named
    seen_min: float | None = None  # excluding special codes; like `typical`, rounded if it is a rare value
    seen_max: float | None = None
    plausible_min: float | None = None  # a value beyond these is never approved automatically
    plausible_max: float | None = None
    typical: float | None = None  # the median
    whole: bool = False  # a number that never had a fraction
    flag: bool = False  # a number that is only ever 0 or 1
    constant_yes_no_level: str | None = None  # an ignored category's only value, if that is a yes/no word

    @property
    def title(self) -> str:
        return self.label or self.name

    @property
    def level_count(self) -> int:
        """The number of levels in the training file, named or not."""
        return len(self.levels) + self.rare_level_count

    @property
    def group_codes(self) -> list[list[int]]:
        """The level codes of each of `groups`."""
        code_by_level = {level: code for code, level in enumerate(self.levels if self.groups else ())}
        return [[code_by_level[level] for level in group] for group in self.groups]

    @property
    def yes_no_codes(self) -> tuple[int, int] | None:
        """The codes of the levels no and yes, for a yes/no category."""
        return find_yes_no_codes(self.levels) if self.level_count <= 3 else None

    @property
    def baseline_code(self) -> int | None:
        """The code of the one level that means no, none or never."""
        if self.yes_no_codes or not 1 < len(self.levels) <= self.level_count <= _MAX_LEVELS_WITH_BASELINE:
            return self.yes_no_codes[0] if self.yes_no_codes else None
        codes = [code for code, level in enumerate(self.levels) if normalise_level(level) in _BASELINE_KEYS]
        return codes[0] if len(codes) == 1 else None


class BooleanField(Field):
    """A flag that accepts only yes and no, whereas a flag from a training file accepts any number."""


class Schema(StrictModel):
    """The fields in a fixed order: field `j` is column `j` of the application matrix."""

    fields: tuple[Field, ...]
    monotone: MonotoneMode = "auto"  # "none": only the directions that the spec states constrain a fit

    @cached_property
    def feature_indices(self) -> tuple[int, ...]:
        """The columns that a model may score."""
        return tuple(index for index, field in enumerate(self.fields) if field.role == "feature")

    @cached_property
    def scored_input_indices(self) -> tuple[int, ...]:
        """The sent fields that a score may depend on: the features, with each derived one replaced by its inputs."""
        return tuple(sorted(self.find_input_indices(self.feature_indices)))

    def find_input_indices(self, indices: Iterable[int]) -> set[int]:
        """Return the sent fields that the fields at `indices` are, or are derived from."""
        fields = (self.fields[index] for index in indices)
        names = {
            name
            for field in fields
            for name in (field.derivation.inputs if field.derivation else (field.name,))
        }
        return {index for index, field in enumerate(self.fields) if field.name in names}
