"""Classifying a column by its name."""

import re
from typing import Literal

from app.schema.parsing import fold_text

IdOwner = Literal["borrower", "loan", "unknown", "other"]

_WORD_PATTERN = re.compile(r"[A-Z]{2,}(?![^\W\d_A-Z])|[^\W\d_][^\W\d_A-Z]*|\d+")


def _compile_phrases(phrases: str) -> re.Pattern[str]:
    """Compile a pattern for any of `phrases` as whole words. An underscore matches an optional word break."""
    return re.compile(rf"\b(?:{'|'.join(phrases.split()).replace('_', ' ?')})\b")


_ID_PATTERN = _compile_phrases(
    "id ids uuid guid identifier ssn ^key$ ^index$ ^row$ ^unnamed "
    "(loan|app|application|customer|cust|client|member|borrower|account|acct|contract)_(id|no|nr|nbr|key) "
    "(loan|application|customer|client|member|borrower|account|contract|row|serial|case)_(number|code|ref)$ "
    "^ref(erence)?(_no|_number)?$"
)
_BORROWER_PATTERN = _compile_phrases(
    "(borrower|customer|cust|client|member|person|user|applicant|party|national)(id|no)? ssn"
)
_LOAN_PATTERN = _compile_phrases(
    "(loan|app|application|account|acct|contract|case|deal|facility|agreement)(id|no|nr)?"
)
_CONTACT_PATTERN = _compile_phrases(
    "^name$ (first|last|full|middle|given|family|customer|client|borrower|applicant)_name$ surname "
    "e_mail(_address)?$ (tele)?phone(_(no|number))?$ mobile(_(no|number))?$ iban passport ^address$ url$"
)
_CODE_PATTERN = _compile_phrases("zip(code)? post(al)?_code postal plz naics sic nace mcc code$ cd$")
_AMOUNT_PATTERN = _compile_phrases(
    "amount amt amnt balance bal income salary limit debt value price term months years days age score count "
    "payment total"
)
_DATE_PATTERN = _compile_phrases(
    r"(?<!\bto\s)date dt datum fecha timestamp dob "
    "(applied|approved|booked|created|decided|disbursed|funded|issued|opened|submitted)_(on|at)$"
)
_WEIGHT_PATTERN = _compile_phrases("^(sampl(e|ing)|case|row|obs|survey|freq(uency)?|f|p)_(weights?|wgt|wt)$")
_SAS_WEIGHT_PATTERN = re.compile("_(freq|frequency|weight|wgt)_", re.IGNORECASE)
_FREQUENCY_PATTERN = _compile_phrases("^freq(uency)?$")
_AMOUNT_LENT_PATTERN = _compile_phrases(
    "^((loan|credit|funded|original|requested|disbursed)_)*(amount|amt|amnt|principal)$ ^loan$"
)
_POSSIBLE_WEIGHT_PATTERN = _compile_phrases("^(weights?|wgt|wt|poids|gewicht)$")
_POST_ORIGINATION_PATTERN = _compile_phrases(
    r"recover(y|ies|ed) (charged?|chg|write|written)_offs? total_rec total_(pymnt|repaid) "
    r"(last|next)_(pymnt|payment) out_prncp outstanding_principal (amount|principal|interest)_(re)?paid "
    r"(re)?paid_(amount|principal|to_date) settlement hardship default_(date|amount|flag) "
    r"loss_(amount|given) net_loss lgd last_fico loan_status outcome"
)
_PRE_ORIGINATION_PATTERN = _compile_phrases(
    "prev(ious)? prior past hist(ory|oric|orical)? bureau within since num(ber)? count"
)


def split_words(name: str) -> str:
    """Return the words of `name`, case-folded and separated by spaces."""
    return fold_text(" ".join(_WORD_PATTERN.findall(name)))


def _matches_name(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.search(split_words(name)) or pattern.search(split_words(fold_text(name))))


def detect_id_owner(name: str) -> IdOwner:
    """Return the entity that an id column identifies; `other` is a branch, a dealer or similar."""
    if _matches_name(_BORROWER_PATTERN, name):
        return "borrower"
    if _matches_name(_LOAN_PATTERN, name):
        return "loan"
    return "unknown" if " " not in split_words(name) else "other"


def is_id(name: str) -> bool:
    return _matches_name(_ID_PATTERN, name)


def is_contact_detail(name: str) -> bool:
    return _matches_name(_CONTACT_PATTERN, name)


def is_code(name: str) -> bool:
    return _matches_name(_CODE_PATTERN, name)


def is_amount(name: str) -> bool:
    return _matches_name(_AMOUNT_PATTERN, name)


def is_date(name: str) -> bool:
    return _matches_name(_DATE_PATTERN, name)


def is_sampling_weight(name: str) -> bool:
    return bool(_SAS_WEIGHT_PATTERN.fullmatch(name)) or _matches_name(_WEIGHT_PATTERN, name)


def is_frequency(name: str) -> bool:
    """Return whether `name` may denote a frequency weight. It may also denote a payment frequency."""
    return _matches_name(_FREQUENCY_PATTERN, name)


def is_amount_lent(name: str) -> bool:
    return _matches_name(_AMOUNT_LENT_PATTERN, name)


def is_possible_weight(name: str) -> bool:
    return _matches_name(_POSSIBLE_WEIGHT_PATTERN, name)


def is_post_origination(name: str) -> bool:
    """Return whether `name` denotes a value that is recorded after the loan is granted."""
    return _matches_name(_POST_ORIGINATION_PATTERN, name) and not _matches_name(
        _PRE_ORIGINATION_PATTERN, name
    )
