"""Rewording training's errors and notes, which name CLI options and spec keys, in the console's own labels."""

import re

from app.errors import FieldError, LendscoreError

_PHRASES = {
    'Give any that is protected role = "protected" in a spec, and set protected_checked = true': (
        "Set the role of any that is to Protected, and confirm that you have checked the scored columns"
    ),
    'Train or import again with role = "protected" on any that is, and protected_checked = true': (
        "Train or import it again, with the role Protected on any that is, and confirm that no other is"
    ),
    "name the file's outcome with --target COLUMN --bad VALUE": "choose it, and tick its bad values",
    "say with --bad which": "tick which",
    "Say with --good which": "Tick which",
    "unless --good names it": "unless it is ticked as good",
    "Name the application date with --date": "Give the application date the role “Loan date”",
    "pass --weight": "give it the role “Weight”",
    "pass --no-header": "tick “The first row is a loan”",
    "pass --encoding utf-16": "set “Encoding” to utf-16",
    "Name its encoding with --encoding, such as --encoding": "Set “Encoding”, for example to",
    "pass --decimal point or --decimal comma": "choose a “Decimal mark”",
    "pass --date-order dmy or mdy": "choose the order under “Dates”",
    "--decimal point or --decimal comma": "“Decimal mark”",
    "--date-order dmy or mdy": "“Dates”",
    "--encoding": "“Encoding”",
    "--separator": "“Separator”",
    "--sheet": "“Sheet”",
    'monotone = "none" lets': "The direction “Unconstrained” lets",
    "Set force = true to keep it": "Tick “Keep the field on the card” under Bins to keep it",
    "set required = false": "make it Optional",
    "a `label` or a `reason` in the spec": "a label or a reason in the table of fields",
    "Input should be": "must be",
    ", unable to parse string as a number": "",
    ", unable to parse string as an integer": "",
}
_FORM_LABELS = {
    "target": "Outcome column",
    "bad": "Bad",
    "good": "Good",
    "bad_rate": "The population's bad rate",
    "window_months": "Months until an outcome is known",
    "families": "Families to compare",
    "set": "Settings",
    "rejects": "Rejected applications",
    "date": "Loan date",
    "encoding": "Encoding",
    "separator": "Separator",
    "sheet": "Sheet",
}
_FIELD_KEY_LABELS = {
    "type": "Type",
    "role": "Role",
    "monotone": "Direction",
    "required": "“Required”",
    "label": "Label",
    "reason": "Reason",
    "edges": "Bin edges",
    "groups": "Groups",
    "force": "“Keep the field on the card”",
}
_PHRASE_PATTERN = re.compile("|".join(map(re.escape, _PHRASES)))
_FORM_KEY_PATTERN = re.compile(rf"(?:^|(?<=; ))(?:reading\.)?({'|'.join(_FORM_LABELS)})(?=: )")
_FIELD_KEY_PATTERN = re.compile(
    rf"(?:Spec key )?\bfields\.((?:(?!fields\.).){{1,80}}?)\.({'|'.join(_FIELD_KEY_LABELS)})\b"
)


def reword_message(text: str) -> str:
    """A spec key with no control on the page is left as it is, since only a pasted spec can set it."""
    text = _PHRASE_PATTERN.sub(lambda match: _PHRASES[match[0]], text)
    text = _FORM_KEY_PATTERN.sub(lambda match: _FORM_LABELS[match[1]], text)
    return _FIELD_KEY_PATTERN.sub(lambda match: f"{_FIELD_KEY_LABELS[match[2]]} of {match[1]}", text)


def reword_error(error: LendscoreError | None) -> LendscoreError | None:
    if error is None:
        return None
    field_errors = [
        FieldError(key.removeprefix("reading."), reword_message(detail)) for key, detail in error.errors
    ]
    return LendscoreError(reword_message(error.message), code=error.code, errors=field_errors)
