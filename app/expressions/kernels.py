"""The NumPy operations of a program. Each computes every instruction of one kind in one pass.

A kernel takes `operands` of shape (arity, instructions, rows), which it may overwrite, and writes `out` of shape
(instructions, rows). Null is NaN, and a date is its ordinal. A truth value is FALSE, UNKNOWN or TRUE, so that
"and", "or" and "not" are min, max and 1 - x. Each result depends on its own row alone, bit for bit.
"""

from collections.abc import Callable
from datetime import date

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Kernel = Callable[[Floats, Floats], object]

FALSE, UNKNOWN, TRUE = 0.0, 0.5, 1.0
DECIMAL_SCALE = 1e10  # values are rounded to 10 decimals before a comparison
MAX_ROUNDED = 2.0**52 / DECIMAL_SCALE  # a larger float has no tenth decimal
MAX_EXPONENT = 700.0  # exp and power are null above e ** 700, and 0 below e ** -700

# For each comparison, the truth value when the left side is less, equal, greater, and when either is null.
_TRUTH_ROWS = {
    "<": (TRUE, FALSE, FALSE),
    "<=": (TRUE, TRUE, FALSE),
    ">": (FALSE, FALSE, TRUE),
    ">=": (FALSE, TRUE, TRUE),
    "=": (FALSE, TRUE, FALSE),
    "!=": (TRUE, FALSE, TRUE),
}
_TRUTH_TABLE = np.array([(*row, UNKNOWN) for row in _TRUTH_ROWS.values()]).ravel()
COMPARISON_OFFSETS = frozendict({op: 4.0 * index + 1 for index, op in enumerate(_TRUTH_ROWS)})
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


def _scale_to_integers(values: Floats) -> Floats:
    values *= DECIMAL_SCALE
    values += 0.5
    return np.floor(values, out=values)


def _compare_exactly(operands: Floats, out: Floats) -> None:
    """The operands are the two sides and one of `COMPARISON_OFFSETS`."""
    np.subtract(operands[0], operands[1], out=out)
    np.sign(out, out=out)
    np.fmin(out, 2.0, out=out)
    out += operands[2]
    _TRUTH_TABLE.take(out.astype(np.intp), out=out, mode="clip")


def _compare_rounded(operands: Floats, out: Floats) -> None:
    _scale_to_integers(operands[:2])
    _compare_exactly(operands, out)


def _round_decimals(operands: Floats, out: Floats) -> None:
    values = operands[0]
    out[:] = values
    is_small = np.abs(values) < MAX_ROUNDED
    np.divide(_scale_to_integers(values), DECIMAL_SCALE, out=out, where=is_small)


def _round_half_away(operands: Floats, out: Floats) -> None:
    np.trunc(operands[0] + np.copysign(0.5, operands[0]), out=out)


def _divide(operands: Floats, out: Floats) -> None:
    np.divide(operands[0], operands[1], out=out)
    np.putmask(out, np.isinf(out), np.nan)


def _compute_ln(operands: Floats, out: Floats) -> None:
    np.log(operands[0], out=out)
    np.putmask(out, np.isinf(out), np.nan)


def _compute_exp(operands: Floats, out: Floats) -> None:
    np.exp(operands[0], out=out)
    np.putmask(out, operands[0] > MAX_EXPONENT, np.nan)
    np.putmask(out, operands[0] < -MAX_EXPONENT, 0.0)


def _compute_power(operands: Floats, out: Floats) -> None:
    base, exponent = operands
    np.float_power(base, exponent, out=out)  # np.power takes shortcuts for a single exponent
    magnitude = exponent * np.log(np.abs(base))
    np.putmask(out, (magnitude < -MAX_EXPONENT) & (out == out), 0.0)
    np.putmask(out, (magnitude > MAX_EXPONENT) | np.isnan(base + exponent), np.nan)


def _compute_annuity(operands: Floats, out: Floats) -> None:
    """Null unless the rate is at least 0 and the number of months is positive."""
    principal, annual_percent, months = operands[0], operands[1], operands[2]
    rate = annual_percent / 1200
    repaid_share = 1 - np.float_power(1 + rate, -months)
    np.divide(principal * rate, repaid_share, out=out)
    np.divide(principal, months, out=out, where=repaid_share == 0)
    np.putmask(out, ~((rate >= 0) & (months > 0)), np.nan)


def _count_months(operands: Floats, out: Floats) -> None:
    """Count whole months towards zero. A month is complete when the day of the month is reached again."""
    days = np.fmax(operands - _EPOCH_ORDINAL, -_EPOCH_ORDINAL).astype(np.int64).view("datetime64[D]")
    months = days.astype("datetime64[M]")
    keys = months.view(np.int64) * 32 + (days - months).view(np.int64)
    np.trunc((keys[1] - keys[0]) / 32, out=out)
    out += 0 * (operands[0] + operands[1])


def _replace_null(operands: Floats, out: Floats) -> None:
    out[:] = operands[0]
    np.putmask(out, np.isnan(out), operands[1])


def _nullify_equal(operands: Floats, out: Floats) -> None:
    out[:] = operands[0]
    np.putmask(out, out == operands[1], np.nan)


def _test_identity(operands: Floats, out: Floats) -> None:
    np.equal(operands[0], operands[1], out=out)


def _find_first_true(operands: Floats, out: Floats) -> None:
    out[:] = (operands == TRUE).argmax(axis=0)


def _choose(operands: Floats, out: Floats) -> None:
    """The first operand is an index into the others."""
    indices = operands[0].astype(np.intp)
    indices *= out.size
    indices += np.arange(out.size, 2 * out.size).reshape(out.shape)
    operands.take(indices, out=out, mode="clip")


def build_membership_kernel(members: tuple[float, ...], *, is_rounded: bool) -> Kernel:
    """Return a kernel for "in" with a list so long that one instruction for each member would be slow."""
    keys = np.sort(_scale_to_integers(np.array(members)) if is_rounded else members)

    def test_membership(operands: Floats, out: Floats) -> None:
        values = _scale_to_integers(operands[0]) if is_rounded else operands[0]
        np.equal(keys.take(keys.searchsorted(values), mode="clip"), values, out=out)
        np.putmask(out, np.isnan(values), UNKNOWN)

    return test_membership


def _wrap_unary(function: np.ufunc) -> Kernel:
    return lambda operands, out: function(operands[0], out)


def _wrap_binary(function: np.ufunc) -> Kernel:
    return lambda operands, out: function(operands[0], operands[1], out)


def _wrap_reduction(function: np.ufunc) -> Kernel:
    return lambda operands, out: function.reduce(operands, 0, None, out)


# Repeating the last operand does not change these, so instructions of different arity run together.
VARIADIC_KERNELS = frozenset({"least", "greatest", "and", "or", "first_true", "choose"})
# In scheduling order: of the kernels that have instructions ready, the first runs, so that later ones accumulate.
KERNELS: frozendict[str, Kernel] = frozendict(
    {
        "null_if": _nullify_equal,
        "coalesce": _replace_null,
        "*": _wrap_binary(np.multiply),
        "+": _wrap_binary(np.add),
        "-": _wrap_binary(np.subtract),
        "months_between": _count_months,
        "abs": _wrap_unary(np.absolute),
        "ln": _compute_ln,
        "exp": _compute_exp,
        "power": _compute_power,
        "annuity": _compute_annuity,
        "/": _divide,
        "least": _wrap_reduction(np.minimum),
        "greatest": _wrap_reduction(np.maximum),
        "round_decimals": _round_decimals,
        "round": _round_half_away,
        "floor": _wrap_unary(np.floor),
        "ceil": _wrap_unary(np.ceil),
        "trunc": _wrap_unary(np.trunc),
        "choose": _choose,
        "compare": _compare_rounded,
        "compare_exactly": _compare_exactly,
        "is_null": _wrap_unary(np.isnan),
        "not": lambda operands, out: np.subtract(TRUE, operands[0], out),
        "or": _wrap_reduction(np.maximum),
        "and": _wrap_reduction(np.minimum),
        "first_true": _find_first_true,
        "is": _test_identity,
    }
)
