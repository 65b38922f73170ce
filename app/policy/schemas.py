"""The schema of a policy's TOML. A policy is data: nothing in it is ever evaluated as code."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from app.expressions.parser import parse_expression
from app.expressions.tree import Node, NodeJson, deserialize_tree, serialize_tree
from app.policy.error_locations import locate_errors
from app.policy.notice import Bureau, Contact, NoticeWording, TemplateName, build_wording, check_template
from app.schema.inputs import InputSpec
from app.schema.validation import StrictModel, load_toml, sanitise_name
from app.statistics.cutoffs import DEFAULT_LOSS_TO_GAIN
from app.statistics.scale import Scale

MAX_TABLE_ROWS = 200
MAX_TERMS = 20


def _replace_union_errors(message: str) -> WrapValidator:
    """Report one error with `message`, where pydantic would report one for each member of a union."""

    def validate_union(value: object, handler: ValidatorFunctionWrapHandler) -> object:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(message) from None

    return WrapValidator(validate_union)


def _format_dates(value: object) -> object:
    """Return `value` with each TOML date as ISO text, which is how JSON sends it."""
    if isinstance(value, dict):
        return {key: _format_dates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_format_dates(item) for item in value]
    return value.isoformat() if isinstance(value, date) else value


ReasonText = Annotated[str, Field(min_length=1, max_length=500, pattern=r"^[^\x00]*$")]
Code = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f]*$")]
Score = Annotated[int, Field(ge=-1_000_000, le=1_000_000, strict=True)]
Points = Annotated[int, Field(ge=0, le=1_000_000, strict=True)]
Name = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Amount = Annotated[float, Field(ge=0, le=1e15, strict=True)]
Value = Annotated[
    StrictBool | Annotated[StrictInt, Field(ge=-(10**18), le=10**18)] | StrictFloat | StrictStr,
    _replace_union_errors("must be a number, text, true or false"),
]
Action = Literal["refer", "reject", "pass"]
Comparison = Literal["<", "<=", ">", ">=", "==", "!=", "in", "not in", "missing", "present"]


class CutoffDefinition(StrictModel):
    score: Score | None = None
    pd: float | None = Field(default=None, gt=0, lt=1)
    approval_rate: float | None = Field(default=None, gt=0, le=1)

    @model_validator(mode="after")
    def _check_single_definition(self) -> Self:
        if sum(definition is not None for definition in (self.score, self.pd, self.approval_rate)) > 1:
            raise ValueError("give only one of score, pd and approval_rate")
        return self


class Segment(CutoffDefinition):
    when: StrictStr

    @model_validator(mode="after")
    def _check_score_or_pd(self) -> Self:
        if self.score is None and self.pd is None:  # the baseline has no approval rate by segment
            raise ValueError("give score or pd")
        return self


class Cutoff(CutoffDefinition):
    # Also used for the profit in the cutoff table.
    loss_to_gain: float = Field(default=DEFAULT_LOSS_TO_GAIN, ge=1e-6, le=1e6)
    segments: tuple[Segment, ...] = Field(default=(), max_length=MAX_TABLE_ROWS)  # the first match applies


class ReviewBand(StrictModel):
    """Scores from `below` points under the cutoff up to, but not including, `above` points over it."""

    below: Points = 0
    above: Points = 0


class Condition(StrictModel):
    field: Code
    comparison: Comparison = Field(alias="is")
    value: Annotated[
        Value | tuple[Value, ...] | None,
        _replace_union_errors("must be a number, text, a date, true or false, or a list of those"),
        BeforeValidator(_format_dates),
    ] = None

    @model_validator(mode="after")
    def _check_value_type(self) -> Self:
        if self.comparison in ("missing", "present"):
            if self.value is not None:
                raise ValueError(f"'{self.comparison}' takes no value")
        elif self.comparison in ("in", "not in"):
            if not isinstance(self.value, tuple) or not self.value:
                raise ValueError(f"'{self.comparison}' takes a list of values")
        elif self.value is None or isinstance(self.value, tuple):
            raise ValueError(f"'{self.comparison}' takes one value")
        return self

    @property
    def values(self) -> tuple[Value, ...]:
        if self.value is None:
            return ()
        return self.value if isinstance(self.value, tuple) else (self.value,)


_CONDITION_LIST: TypeAdapter[tuple[Condition, ...]] = TypeAdapter(
    Annotated[tuple[Condition, ...], Field(max_length=50)]
)


class Rule(StrictModel):
    code: Code
    action: Literal["reject", "refer"]
    reason: ReasonText
    when: str | tuple[Condition, ...]  # an expression, or conditions that must all be true
    if_missing: Action = "refer"
    overridable: StrictBool = True  # False: no officer may approve over it

    @field_validator("when", mode="before")
    @classmethod
    def _validate_when(cls, when: object) -> object:
        """Validate against one member of the union, so that errors are only that member's."""
        if isinstance(when, str):
            return when
        if not when or not isinstance(when, list | tuple):
            raise ValueError("must be an expression in quotes, or a list of one or more conditions")
        return _CONDITION_LIST.validate_python(when)


class OfferAmount(StrictModel):
    """The amounts to try: `lowest`, and each multiple of `step` above it."""

    field: Code
    lowest: Amount
    step: Annotated[Amount, Field(ge=1e-6)]
    highest: Amount | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.highest is not None and self.highest < self.lowest:
            raise ValueError("highest must not be below lowest")
        return self


class OfferTerm(StrictModel):
    field: Code
    values: tuple[Value, ...] = Field(min_length=1, max_length=50)


class OfferSettings(StrictModel):
    amount: OfferAmount
    term: OfferTerm | None = None
    recompute: dict[Code, StrictStr] = Field(default={}, max_length=20)  # by sent field: an expression


class PolicyTestHistory(StrictModel):
    defaults: Points = 0
    recent_applications: Points = 0


class PolicyTestExpectation(StrictModel):
    decision: Literal["approve", "refer", "reject"] | None = None
    reason: Code | None = None  # the code of one of the reasons
    cutoff: Score | None = None
    grade: Code | None = None
    terms: dict[Name, Value] | None = None  # some or all of the terms
    # Some or all of the offer's application, or whether there is an offer.
    offer: Annotated[
        StrictBool | dict[Code, Value] | None,
        _replace_union_errors("must be true, false or a table of fields"),
    ] = None

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not self.model_fields_set:
            raise ValueError(f"give at least one of {', '.join(type(self).model_fields)}")
        return self


class PolicyTest(StrictModel):
    name: ReasonText
    # Replaces these fields of the product's example application.
    application: Annotated[dict[str, object], BeforeValidator(_format_dates)] = Field(default={})
    history: PolicyTestHistory = PolicyTestHistory()
    today: date | None = None  # None: the day that the test runs
    expect: Annotated[PolicyTestExpectation, BeforeValidator(_format_dates)]


@dataclass(frozen=True)
class _Source:
    """What a policy was parsed from. It is no part of the policy's equality."""

    toml: str = field(default="", compare=False)
    trees: dict[str, Node] = field(default_factory=dict, compare=False)  # by expression text


class HistorySettings(StrictModel):
    recent_days: int = Field(default=30, ge=1, le=3650, strict=True)
    earlier_default: Literal["refer", "reject", "pass"] = "refer"


class ReasonOverride(StrictModel):
    text: ReasonText | None = None
    code: Code | None = None  # fields that share a code make one reason


class Policy(StrictModel):
    # Stored beside each version's TOML, and not a key of it. The same text may decide differently in
    # another format, so a change to how policies decide needs a new format, or replays would differ.
    format: ClassVar[int] = 2

    cutoff: Cutoff = Cutoff()
    review: ReviewBand = ReviewBand()
    scale: Scale = Scale()
    # The minimum score of each grade. The lowest grade also takes every score below its minimum.
    grades: dict[Code, Score] = Field(default={})
    history: HistorySettings = HistorySettings()
    far_out_of_range: Literal["refer", "reject"] = "refer"
    missing_value: Literal["refer", "reject", "pass"] = "refer"  # for an approval that depends on a blank
    levels: dict[Code, tuple[Value, ...]] = Field(default={})  # that rules may name, unseen in training
    inputs: dict[str, InputSpec] = Field(default={})
    sources: dict[str, StrictStr] = Field(default={})  # by field: its path in a nested application
    derived: dict[Name, StrictStr] = Field(default={}, max_length=MAX_TABLE_ROWS)
    # A decision table: the first row whose `when` is true gives the terms. Text is an expression.
    terms: tuple[dict[Name, Value], ...] = Field(default=(), max_length=MAX_TABLE_ROWS)
    allow_protected: tuple[Code, ...] = ()  # the protected fields that segments and terms may use
    rules: tuple[Rule, ...] = Field(default=(), max_length=MAX_TABLE_ROWS)
    offer: OfferSettings | None = None
    tests: tuple[PolicyTest, ...] = Field(default=(), max_length=MAX_TABLE_ROWS)
    reason_reference: Literal["all", "near_cutoff"] = "all"
    reasons: dict[Code, ReasonOverride] = Field(default={})
    notice_template: TemplateName = "plain"
    notice: str | None = Field(
        default=None, max_length=20_000, pattern=r"^[^\x00]*$"
    )  # replaces the template
    lender: Contact | None = None
    regulator: Contact | None = None
    bureau: Bureau | None = None

    _source: _Source = PrivateAttr(default_factory=_Source)

    @field_validator("notice")
    @classmethod
    def _check_notice_template(cls, template: str) -> str:
        check_template(template)
        return template

    @field_validator("grades")
    @classmethod
    def _check_distinct_grades(cls, grades: dict[str, int]) -> dict[str, int]:
        if len(set(grades.values())) < len(grades):
            raise ValueError("two grades start at the same score")
        return grades

    @field_validator("rules")
    @classmethod
    def _check_distinct_codes(cls, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        if len({rule.code for rule in rules}) < len(rules):
            raise ValueError("two rules have the same code")
        return rules

    @property
    def loss_to_gain(self) -> float:
        return self.cutoff.loss_to_gain

    @property
    def toml(self) -> str:
        return self._source.toml

    @property
    def term_names(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.terms for name in row if name != "when"))

    @property
    def offer_field_names(self) -> list[str]:
        return (
            [setting.field for setting in (self.offer.amount, self.offer.term) if setting]
            if self.offer
            else []
        )

    @property
    def contacts(self) -> dict[str, Contact | None]:
        return {"lender": self.lender, "regulator": self.regulator, "bureau": self.bureau}

    def build_notice_wording(self) -> NoticeWording:
        """Return what to store beside the TOML, so that no later release can reword this policy's notices."""
        return build_wording(self.notice, self.notice_template, self.contacts, self.offer is not None)

    def list_expressions(self) -> Iterator[tuple[str, str]]:
        """Yield the key and the text of each expression."""
        yield from ((f"derived.{name}", text) for name, text in self.derived.items())
        for index, segment in enumerate(self.cutoff.segments):
            yield f"cutoff.segments.{index}.when", segment.when
        for index, row in enumerate(self.terms):
            yield from (
                (f"terms.{index}.{name}", text) for name, text in row.items() if isinstance(text, str)
            )
        for index, rule in enumerate(self.rules):
            if isinstance(rule.when, str):
                yield f"rules.{index}.when", rule.when
        for name, text in self.offer.recompute.items() if self.offer else ():
            yield f"offer.recompute.{sanitise_name(name)}", text

    def get_tree(self, text: str, key: str) -> Node:
        """Return the stored tree of expression `text`, or else parse it and report errors under `key`."""
        trees = self._source.trees
        if text not in trees:
            trees[text] = parse_expression(text, key)
        return trees[text]

    def serialize_trees(self) -> dict[str, NodeJson]:
        """Return what to store beside the TOML, so that no later parser can change this policy's decisions."""
        return {text: serialize_tree(self.get_tree(text, key)) for key, text in self.list_expressions()}


class Format1Policy(Policy):
    """A policy stored by release 0.1.0: no check of blanks, and that release's rule matching and wording."""

    format: ClassVar[int] = 1


_POLICY_CLASSES: dict[int, type[Policy]] = {1: Format1Policy, 2: Policy}


def parse_policy(
    text: str, policy_format: int = Policy.format, stored_trees: Mapping[str, NodeJson] | None = None
) -> Policy:
    """`stored_trees` is the result of `Policy.serialize_trees` when this text was saved."""
    with locate_errors(text):
        policy = load_toml(_POLICY_CLASSES[policy_format], text, "policy")
        trees = {source: deserialize_tree(tree) for source, tree in (stored_trees or {}).items()}
        policy._source = _Source(text, trees)
        for key, source in policy.list_expressions():
            policy.get_tree(source, key)
    return policy


DEFAULT_POLICY_TOML = """\
# Reasons compare an applicant with "all" training applicants, or with those "near_cutoff".
reason_reference = "all"

# An approval that depends on a blank: "refer", "reject" or "pass".
missing_value = "refer"

[cutoff]
# Break-even when a bad loan loses so many times what a good one earns,
# unless one of these is added: score = 540, pd = 0.15, approval_rate = 0.7
loss_to_gain = 5

[review]
# Refer scores within so many points of the cut-off to an officer.
below = 0
above = 0

[scale]
# `score` points at good:bad odds of `odds` to 1; `double` more each time the odds double.
score = 600
odds = 50
double = 20

[history]
recent_days = 30
earlier_default = "refer"  # or "reject", or "pass"

# [grades]
# A = 600
# B = 560
# C = 0

# [[rules]]
# code = "many_applications"
# action = "refer"  # or "reject"
# reason = "Number of recent applications"
# when = "history.recent_applications >= 3"
# if_missing = "pass"  # or "reject"; "refer" unless given

# [levels]
# FIELD = ["a level that a rule names, and that training never saw"]

# [reasons.FIELD]
# text = "What the applicant is told"
# code = "affordability"  # fields that share a code make one reason
"""
