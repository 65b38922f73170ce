"""The direction of risk that a field's name implies.

A subject (an adverse event, income or a bureau score) gives its direction unless another word can reverse or
change its meaning ("no", "since", "free", "ratio", "verified"). A name that consists entirely of known terms
is also recognised without word breaks.
"""

import re

from app.intake.inference.column_names import split_words
from app.schema.fields import Field, Monotone

_MAX_NAME_LENGTH = 80


def _join_terms(terms: str) -> str:
    """Return a regex for any of `terms`. An underscore matches an optional word break."""
    return "(?:{})".format("|".join(terms.split()).replace("_", r"\s?"))


def _compile_name(subject: str, qualifier: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{qualifier} ?)*{subject}(?: ?{qualifier})*")


_TIME_UNIT = _join_terms("days? weeks? months? mths? mos? years? yrs? quarters?")
_OWNER = _join_terms("(co_)?applicant (co_)?borrower customer cust client person")
_ARREARS = _join_terms("arrears? past_due overdue late dpd delinq(uent|uency|uencies|s)?")
_ADVERSE_EVENT = _join_terms(
    f"{_ARREARS} missed_(payments?|instal?lments?) bankrupt(cy|cies)? insolvenc(y|ies) "
    "derog(s|atory|atories)? default(s|ed)? pub(lic)?_rec(ord)?s? judge?ments? cc_js? collections "
    "in_collection tax_liens? foreclosures? repossessions? charge_offs? n?inqs? [ei]nquir(y|ies)"
)
_EVENT_QUALIFIER = _join_terms(
    # "n" needs its word break: "n" and "ever" would otherwise match "never".
    rf"{_OWNER} n\b num(ber)? nbr? no_of count cnt tot(al)? sum max(imum)? worst avg average of times? "
    "amount amt amnt balance has had have is was any ever flag ind(icator)? yn status history "
    "declared filed active prior prev(ious(ly)?)? "
    "recent cur(r|rent|rently)? now major minor serious severe hard credit bureau on_file in with "
    "acc(t|ount)?s? trades? tradelines? tl loans? payments? reports? marks? "
    rf"not_worse or_(worse|more) plus ex_med \d++(_({_TIME_UNIT}|[dmy]\b))? "
    rf"(the_)?(last|past)_(\d++_)?({_TIME_UNIT}|[dmy]\b) past"
)
_EVENTS = f"{_ADVERSE_EVENT}(?: ?{_ADVERSE_EVENT})?"
_ARREARS_DURATION = _join_terms(f"{_TIME_UNIT}_(in_|of_)?{_ARREARS} (arrears|overdue|past_due|late)_days")
_TIME_SINCE = _join_terms(f"({_TIME_UNIT}|time|m)_since_(the_)?(last|latest|most_recent)?")
_INCOME_QUALIFIER = _join_terms(
    f"{_OWNER} annual yearly monthly weekly gross net tot(al)? disposable household family joint stated "
    "declared other avg average amount amt log (per|a)_(year|annum|month|week) usd eur gbp"
)
_INCOME = _join_terms("income salary earnings wages (annual|monthly|yearly)_inc")
_CREDIT_SCORE = _join_terms(
    "(credit_)?bureau_score credit_score (fico|cibil)(_score|_range_(low|high))? vantage_score "
    "(experian|equifax|trans_union|crif|schufa)_score"
)

# IVA is also VAT in Spanish and Italian, so it counts only among known terms.
_COUNT_OF_EVENTS_PATTERN = _compile_name(f"(?:{_EVENTS}|{_ARREARS_DURATION}|iv ?as?)", _EVENT_QUALIFIER)
_FAVOURABLE_AMOUNT_PATTERNS = (
    _compile_name(
        f"{_TIME_SINCE} ?(?:{_EVENT_QUALIFIER} ?)*{_EVENTS}", _join_terms(f"{_OWNER} num(ber)? of")
    ),
    _compile_name(_INCOME, _INCOME_QUALIFIER),
    _compile_name(_CREDIT_SCORE, _join_terms(f"{_OWNER} avg average min max")),
)


def _compile_words(terms: str) -> re.Pattern[str]:
    """Return a pattern for any of `terms` as whole words."""
    return re.compile(rf"\b{_join_terms(terms)}\b")


_ADVERSE_WORD_PATTERN = re.compile(rf"\b{_ADVERSE_EVENT}\b")
_INCOME_WORD_PATTERN = re.compile(rf"\b{_INCOME}\b")
_CREDIT_SCORE_WORD_PATTERN = re.compile(rf"\b{_CREDIT_SCORE}\b")
# Phrases in which a modifier is harmless: a count, a look-back period or a duration of arrears.
_NEUTRAL_PHRASE_PATTERN = _compile_words(
    rf"no_of not_worse (last|past)_(\d+_)?{_TIME_UNIT} last_\d+_[dmy] \d+_{_TIME_UNIT} {_ARREARS_DURATION}"
)
# Negations, comparisons, and attributes of the subject other than its size.
_COMMON_MODIFIERS = (
    r"no not non never ne?vr neither nor cannot [a-z]+nt(?<=[sdv]nt) t none nil zero "
    r"0 without wo w_o free excl\w* except unless if sin sans ohne kein\w* "
    r"since snce? ago age until till before after between to from vs versus minus less fewer under below "
    r"low(er|est)? missing unknown null na blank absent absence lack\w* inverse inv neg(ative)? "
    r"chang\w+ diff\w* delta trend drop\w* decreas\w+ declin\w+ reduc\w+ improv\w+ gap "
    r"date dt timestamp recency type kind code cd id category cat class group band bucket grade rank tier "
    r"segment level reason source currency method model version verif\w+ check(s|ed)? consent available "
    r"threshold limit allow\w+ required"
)
_EVENT_MODIFIER_PATTERN = _compile_words(
    rf"{_COMMON_MODIFIERS} {_TIME_UNIT} m mnths? mons? yy time last latest first oldest newest earliest "
    r"elapsed clean clear\w* good current(?=$) ok on_time settled satisf\w+ paid repaid resolved cured? "
    r"discharg\w+ dismiss\w+ recover\w+ remov\w+ waive\w* avoid\w* prevent\w* protect\w+ insurance cover\w* "
    r"remote distance scores? rating fees? interest chapter grace sales revenue cash income won "
    r"night evening shifts? career "
    rf"default\s(?!{_EVENT_QUALIFIER}\b)\w+ default_payment_\w\w+"  # "default" as an adjective
)
_AMOUNT_MODIFIERS = (
    rf"{_COMMON_MODIFIERS} ratio rate pct perc(ent(age)?)? share prop(ortion)? multiple times x over by of on "
    r"dti lti pti debts? loans? payments? instal?lments? emi rent expen\w+ spen[dt]\w* burden "
    r"tax(es)? los[st](es)? deduct\w+ advances? garnish\w+ shortfall shock risk var(iance|iation|iability)? "
    r"volatil\w+ instab\w+ std(ev)? sd cv error mismatch discrep\w+ support benefits? assistance "
    r"freq\w* period days? status flag proof doc\w* sources count cnt num(ber)? pulls?"
)
_AMOUNT_MODIFIER_PATTERN = _compile_words(_AMOUNT_MODIFIERS)


def _infer_subject_direction(words: str) -> Monotone | None:
    """Return the direction of the subject in `words`, or None if any word can change its meaning."""
    if _ADVERSE_WORD_PATTERN.search(words):
        return (
            None if _EVENT_MODIFIER_PATTERN.search(_NEUTRAL_PHRASE_PATTERN.sub("_", words)) else "increasing"
        )
    if _INCOME_WORD_PATTERN.search(words) or _CREDIT_SCORE_WORD_PATTERN.search(words):
        return (
            None
            if _AMOUNT_MODIFIER_PATTERN.search(_CREDIT_SCORE_WORD_PATTERN.sub("_", words))
            else "decreasing"
        )
    return None


def infer_name_direction(name: str, *, is_yes_no: bool = False) -> Monotone | None:
    """Return the direction of risk as the value rises, or None unless `name` is unambiguous."""
    if len(name) > _MAX_NAME_LENGTH or re.search(r"[/<!~¬≤]", name):  # a ratio, upper bound or negation
        return None
    words = split_words(name)
    if re.search(r"\b0\b", words):  # "0 days late" counts punctual payments
        return None
    if _COUNT_OF_EVENTS_PATTERN.fullmatch(words):
        return "increasing"
    is_favourable = any(pattern.fullmatch(words) for pattern in _FAVOURABLE_AMOUNT_PATTERNS)
    direction = "decreasing" if is_favourable else _infer_subject_direction(words)
    return None if direction == "decreasing" and (is_yes_no or "%" in name) else direction


def infer_field_direction(field: Field) -> Monotone | None:
    """Return the direction that the name implies for a number, or for a category with a level that means no."""
    if field.type == "category":
        return infer_name_direction(field.name, is_yes_no=True) if field.baseline_code is not None else None
    if field.whole and (field.seen_min, field.seen_max) == (1, 2):  # survey coding: yes may be either value
        return None
    return infer_name_direction(field.name, is_yes_no=field.flag)
