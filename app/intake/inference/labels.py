"""The default label of a column. It appears in reasons, so an expansion must never change the meaning."""

import re

_TOKEN_PATTERN = re.compile(
    r"(?:CCJ|IVA)s(?![a-z])|[A-Z]{2,}(?![a-z])|[A-Za-z][a-z]*|\d+(?:[-.]\d+)?\+?|[%<>/&]"
)
_ABBREVIATIONS = {
    "acct": "account", "accts": "accounts", "addr": "address", "amnt": "amount", "amt": "amount",
    "avg": "average", "bal": "balance", "cnt": "count", "debtinc": "debt to income",
    "delinq": "delinquencies", "derog": "derogatory marks", "dti": "debt to income", "inq": "inquiries",
    "ltv": "loan to value", "mths": "months", "nbr": "number", "ninq": "number of inquiries",
    "num": "number", "pct": "percent", "pmt": "payment", "purch": "purchase", "pymnt": "payment",
    "pyt": "payment", "revol": "revolving", "tot": "total", "yrs": "years",
    "ccjs": "CCJs", "ivas": "IVAs", "chargeoff": "charge-off", "chargeoffs": "charge-offs",
    "derogs": "derogatory marks", "enq": "enquiries", "enqs": "enquiries", "inqs": "inquiries",
    "lti": "loan to income", "mth": "month", "pmts": "payments", "pti": "payment to income",
    "txn": "transaction", "txns": "transactions", "yr": "year",
}  # fmt: skip
# These abbreviations have several meanings alone (emp: employment or employees), and one in these pairs.
_WORD_PAIRS = {
    ("annual", "inc"): "annual income", ("monthly", "inc"): "monthly income",
    ("emp", "length"): "employment length", ("open", "acc"): "open accounts",
    ("total", "acc"): "total accounts", ("cur", "bal"): "current balance",
    ("revol", "util"): "revolving utilisation", ("rev", "util"): "revolving utilisation",
    ("rev", "debt"): "revolving debt", ("pub", "rec"): "public records",
    ("last", "delinq"): "last delinquency", ("no", "of"): "number of",
    ("rev", "line"): "revolving line", ("rev", "tr"): "revolving trades", ("oldest", "tr"): "oldest trade",
    ("mort", "acc"): "mortgage accounts", ("int", "rate"): "interest rate", ("cred", "hist"): "credit history",
}  # fmt: skip
_ACRONYMS_PATTERN = re.compile(
    "apr|atm|bnpl|ccj|cibil|cltv|dpd|dscr|ebitda|emi|eur|fico|fy|gbp|heloc|iban|id|iva|kyc|mcc|msrp|nace|naics|"
    "nsf|pd|sba|sic|sme|usd|vat"
)
# A name that is one upper-case word is taken for an acronym unless it is among these.
_COMMON_WORDS_PATTERN = re.compile(
    "age|amount|assets|balance|bankruptcy|debt|education|employment|expenses|gender|housing|income|job|loan|"
    "marriage|occupation|price|purpose|reason|region|salary|sex|term|value"
)


def is_known_acronym(word: str) -> bool:
    """Return whether lower-case `word` is a standard acronym, or the plural of one."""
    return bool(_ACRONYMS_PATTERN.fullmatch(word) or _ACRONYMS_PATTERN.fullmatch(word.removesuffix("s")))


def _expand_token(token: str, keeps_capitals: bool) -> str:
    word = token.lower()
    if word in _ABBREVIATIONS:
        return _ABBREVIATIONS[word]
    is_acronym = keeps_capitals and token.isupper() and not _COMMON_WORDS_PATTERN.fullmatch(word)
    return word.upper() if is_acronym or _ACRONYMS_PATTERN.fullmatch(word) else word


def build_label(name: str) -> str:
    """Return "Annual income" for `annual_inc`. Ambiguous abbreviations stay as they are written."""
    tokens = _TOKEN_PATTERN.findall(name)
    if not tokens or not name.isascii():
        return name.replace("_", " ")
    if " " in name:
        return name[0].upper() + name[1:]
    lowered = [token.lower() for token in tokens]
    if lowered[0] == "no" and lowered[1:2] != ["of"]:  # "number of" or a negation
        return name
    if name.isupper() and name.isalnum() and len(tokens) > 1:  # a code such as A12
        return name
    keeps_capitals = not name.isupper() or len(tokens) == 1
    words, index = [], 0
    while index < len(tokens):
        phrase = _WORD_PAIRS.get((lowered[index], "".join(lowered[index + 1 : index + 2])))
        words.append(phrase or _expand_token(tokens[index], keeps_capitals))
        index += 2 if phrase else 1
    label = " ".join(words)
    return label[0].upper() + label[1:]
