"""The resolved spec as commented TOML, for an analyst to edit and pass back."""

import textwrap
from collections.abc import Mapping

import tomlkit

from app.intake.datasets.field_descriptions import simplify_number
from app.intake.datasets.loan_dataset import LoanDataset
from app.intake.datasets.schemas import FieldDescription
from app.schema.validation import sanitise_name

_SETTING_HELP = {
    "target": ('"status"', "the column that holds the outcome"),
    "bad": ('["charged off"]', "its values that mean bad"),
    "good": ('["repaid"]', "those that mean good; loans with any other value are left out"),
    "window_months": ("12", "how long until a loan's outcome is known"),
    "id": ('["customer_id"]', "loans that share an id stay on one side of every split"),
    "date": ('"applied_on"', "the latest loans become the test sample"),
    "test_from": ("2026-01-01", "the first day of the test sample, instead of the latest fifth"),
    "refit": ("false", "store the models that were measured, without refitting them on the test sample"),
    "weight": ('"weight"', "how many real loans each row stands for"),
    "bad_rate": ("0.05", "the population's, if the file oversamples bads"),
    "monotone": ('"none"', 'only the directions stated below constrain the models; default "auto"'),
    "score_protected": ("true", "also score sex, age and the like"),
    "protected_checked": ("true", "confirms that no column is protected but those marked"),
}
_TABLE_EXAMPLES = {
    "days_past_due": """\
# Instead of target, bad and good, the outcome can come from each loan's worst arrears:
# [days_past_due]
# column = "max_dpd"
# bad_above = 90
# good_up_to = 30  # loans in between are left out
# as_of = 2027-01-31  # with a date column, so are loans younger than window_months on this day
""",
    "reading": """\
# How the file was saved, where it does not show:
# [reading]
# encoding = "windows-1252"
# sheet = "Loans"
# separator = "semicolon"
# decimal = "comma"
# date_order = "dmy"
""",
    "derived": """\
# Fields computed from the columns, each configured under [fields] like any other:
# [derived]
# loan_to_income = "loan_amount / income"
""",
    "models": """\
# Options for a family of models:
# [models.svm]
# kernel = "poly"
""",
}
_FIELD_KEY_HELP = """\
# Each field may have these keys:
#   type          "number", "category" or "date"
#   role          "feature" (scored), "protected" (only monitored), "id", "date", "weight" or "ignored"
#   leak_check    true leaves a feature out after all, should it give the outcome away
#   protected_as  "age", "sex" and so on; "" where the name misleads
#   label         the name that people see
#   required      whether an application must have it; unless set, true if it is never missing
#   percent       true where 13.5 stands for 13.5%
#   unit          a word that may follow the number, such as "months"
#   ordinal       true reads "3yrs 8mon", "10+ years" and "3+" as numbers of the unit
#   missing_values    the spellings of missing, such as ["", "NULL"]; in a category, any other is a level
#   lowest, highest   an application beyond these is refused
#   special       codes that are not amounts, such as [-1, 99999999]; each has a bin of its own
#   edges         bin edges, such as [1000, 5000]; a value on an edge is in the upper bin
#   groups        levels that share a bin, such as [["own", "mortgage"], ["rent"]]
#   force         true keeps the field on the card, whatever selection finds
#   monotone      "increasing" or "decreasing": how risk moves as a number rises, or from no to yes;
#                 "none" leaves the field unconstrained
#   if_missing    "check": an approval must not depend on a blank; "score": a blank is scored as in training
#   reason, reason_code   what a refused applicant is told; fields that share a code make one reason
"""


def _format_comment(text: str) -> str:
    printable_text = "".join(character if character.isprintable() else " " for character in text)
    lines = textwrap.wrap(
        printable_text, 108, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False
    )
    return "".join(line + "\n" for line in lines)


def _format_value(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_format_value, value))}]"
    return tomlkit.item(simplify_number(value) if isinstance(value, float) else value).as_string()


def _style_table_value(value: object) -> object:
    """Style `value` for a TOML table: arrays have one item per line, and a tab separator is unescaped."""
    if isinstance(value, dict):
        return {key: _style_table_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tomlkit.item(list(value)).multiline(True)
    return tomlkit.string("\t", escape=False) if value == "\t" else value


def _format_settings(spec_values: Mapping[str, object]) -> str:
    return "".join(
        f"{key} = {_format_value(spec_values[key])}  # {meaning}\n"
        if key in spec_values
        else f"# {key} = {example}  # {meaning}\n"
        for key, (example, meaning) in _SETTING_HELP.items()
    )


def _describe_observed_values(field: FieldDescription) -> str:
    facts = [f"{field['missing']:,} missing" if field["missing"] else "never missing"]
    if "min" in field:
        facts.append(f"from {field['min']} to {field['max']}")
    if "distinct" in field:
        examples = ", ".join(sanitise_name(level) for level in field.get("levels", [])[:6])
        ellipsis = ", ..." if examples and field["distinct"] > 6 else ""
        facts.append(f"{field['distinct']:,} values" + (f": {examples}{ellipsis}" if examples else ""))
    return "; ".join(facts)


def render_spec_toml(loans: LoanDataset, field_notes: Mapping[str, str] | None = None) -> str:
    """Render the resolved spec of `loans`. `field_notes` adds a comment under each field that it names."""
    summary, spec_values = loans.summarise(), loans.spec.model_dump(exclude_defaults=True)
    counts = "{rows:,} rows: {bad:,} bad, {good:,} good, {left_out:,} left out.".format(**summary)
    sections = [
        _format_comment(f"{counts} PDs will assume a bad rate of {summary['bad_rate']:.1%}.")
        + _format_comment("Save this, edit it and pass it back with --spec."),
        "".join(map(_format_comment, loans.notes)),
        _format_settings(spec_values),
        *(
            tomlkit.dumps({key: _style_table_value(spec_values[key])}) if key in spec_values else example
            for key, example in _TABLE_EXAMPLES.items()
        ),
        _FIELD_KEY_HELP,
    ]
    for field in summary["fields"]:
        key_lines = "".join(
            f"{key} = {_format_value(value)}\n" for key, value in spec_values["fields"][field["name"]].items()
        )
        if field.get("required") and "required" not in spec_values["fields"][field["name"]]:
            key_lines += "# required = true\n"
        comments = _format_comment(_describe_observed_values(field)) + _format_comment(
            (field_notes or {}).get(field["name"], "")
        )
        sections.append(tomlkit.dumps({"fields": {field["name"]: {}}}) + comments + key_lines)
    return "\n".join(filter(None, sections))
