"""The adverse action notice: the letter that gives an applicant the reasons for a rejection."""

import re
from collections.abc import Iterable, Mapping, Sequence
from string import Template
from typing import Annotated, Literal, Self, TypedDict

from pydantic import Field, StrictBool, StrictInt, StringConstraints, model_validator

from app.errors import FieldError, InvalidInput
from app.policy import notice_templates
from app.schema.parsing import normalise_name
from app.schema.validation import StrictModel

PLACEHOLDERS = (
    *("reasons", "application_id", "product", "date", "score", "cutoff"),
    *("offer", "lender", "regulator", "bureau", "bureau_score"),
)
METADATA_PREFIX = "metadata."
_SCORE_KEYS = ("score", "score_range", "score_date", "score_factors")

TemplateName = Literal["plain", "us", "eu"]
_Detail = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500, pattern=r"^[^\x00]*$")
]


class Contact(StrictModel):
    name: _Detail
    address: _Detail
    phone: _Detail | None = None
    email: _Detail | None = None

    def format_lines(self) -> str:
        return "\n".join(filter(None, (self.name, self.address, self.phone, self.email)))


class Bureau(Contact):
    """The credit bureau. `score`, `score_date` and `score_factors` each name a field, or `metadata.PATH`."""

    phone: _Detail
    uses_score: StrictBool = True
    score: _Detail | None = None
    score_range: tuple[StrictInt, StrictInt] | None = None
    score_date: _Detail | None = None
    score_factors: Annotated[tuple[_Detail, ...], Field(min_length=1, max_length=5)] | None = None

    @model_validator(mode="after")
    def _check_score_range(self) -> Self:
        if self.score_range and self.score_range[0] >= self.score_range[1]:
            raise ValueError("score_range must be [lowest, highest]")
        return self

    def check_field_names(self, field_names: Iterable[str]) -> None:
        field_keys = set(map(normalise_name, field_names))
        names_by_key = {
            "score": [self.score],
            "score_date": [self.score_date],
            "score_factors": self.score_factors,
        }
        for key, names in names_by_key.items():
            for name in filter(None, names or ()):
                if not name.startswith(METADATA_PREFIX) and normalise_name(name) not in field_keys:
                    detail = (
                        f"must name a field of the model or of [inputs], or start with '{METADATA_PREFIX}'"
                    )
                    raise InvalidInput.from_field_errors(FieldError(f"bureau.{key}", detail))


class NoticeWording(TypedDict):
    """The templates that a policy version stores. Each is a `string.Template`."""

    letter: str
    offer: str
    bureau_score: str


def check_template(text: str) -> None:
    template = Template(text)
    if not template.is_valid():
        raise ValueError("has a $ that starts no placeholder; write $$ for a dollar sign")
    identifiers = template.get_identifiers()
    if unknown_names := [name for name in identifiers if name not in PLACEHOLDERS]:
        raise ValueError(f"${unknown_names[0]} is not one of ${', $'.join(PLACEHOLDERS)}")
    if "reasons" not in identifiers:
        raise ValueError("must contain $reasons")


def build_wording(
    custom_letter: str | None,
    template_name: TemplateName,
    contacts: Mapping[str, Contact | None],
    has_offers: bool,
) -> NoticeWording:
    """Resolve a policy's wording. Raise `InvalidInput` if `contacts` lacks a detail that the letter prints."""
    letter = custom_letter or notice_templates.LETTERS[template_name]
    if custom_letter and template_name != "plain":
        raise InvalidInput.from_field_errors(FieldError("notice_template", "cannot be given with notice"))
    if not custom_letter and template_name == "plain" and contacts["lender"]:
        letter = f"$lender\n\n{letter}"
    if template_name == "eu" and contacts["bureau"]:
        letter += notice_templates.EU_BUREAU_PARAGRAPH
    placeholders = Template(letter).get_identifiers()
    if has_offers and "offer" not in placeholders:
        letter = f"{letter.rstrip()}\n\n$offer\n"
    errors = [
        FieldError(key, "is required, as the notice prints it")
        for key, contact in contacts.items()
        if contact is None and (key in placeholders or f"{key}_score" in placeholders)
    ]
    if (
        "bureau_score" in placeholders
        and isinstance(bureau := contacts["bureau"], Bureau)
        and bureau.uses_score
    ):
        detail = (
            "is required, as the notice discloses the bureau's score; if you use none, set uses_score = false"
        )
        errors += [FieldError(f"bureau.{key}", detail) for key in _SCORE_KEYS if getattr(bureau, key) is None]
    if errors:
        raise InvalidInput.from_field_errors(*errors)
    return {
        "letter": letter,
        "offer": notice_templates.OFFER_PARAGRAPH,
        "bureau_score": notice_templates.BUREAU_SCORE_PARAGRAPH,
    }


def format_numbered_list(items: Sequence[object]) -> str:
    return "\n".join(f"{rank}. {item}" for rank, item in enumerate(items, start=1))


def render_notice(letter: str, reasons: Sequence[str], **placeholders: object) -> str:
    """Substitute `placeholders`. An empty one that is a paragraph of its own is removed with its blank line."""
    for name in (name for name, value in placeholders.items() if value == ""):
        letter = re.sub(rf"\n\n\${name}$", "", letter, flags=re.MULTILINE)
    return Template(letter).substitute(placeholders, reasons=format_numbered_list(reasons))
