"""Writes a result so that a reader can tell whether it is exact."""

from decimal import Decimal
from fractions import Fraction

from toolbridge_tools.calc.numbers import MAX_DIGITS, Result, to_decimal

_SHOWN_DIGITS = 15
_MAX_EXACT_PLACES = 100
_MAX_FRACTION_LENGTH = 60


def display(result: Result) -> str:
    value = result.value
    if not result.exact:
        return f"{_rounded(value, _SHOWN_DIGITS)} (approximate)"
    if 10**_MAX_EXACT_PLACES % value.denominator == 0:
        return f"{to_decimal(value, MAX_DIGITS + _MAX_EXACT_PLACES):f}"
    # The whole part is known exactly, so none of it is rounded away.
    decimal = _rounded(value, max(_SHOWN_DIGITS, Decimal(int(value)).adjusted() + 4))
    if len(str(value)) <= _MAX_FRACTION_LENGTH:
        return f"{decimal} (exactly {value})"
    return f"{decimal} (approximate)"


def _rounded(value: Fraction, digits: int) -> str:
    significand, separator, exponent = f"{to_decimal(value, digits):g}".partition("e")
    if "." in significand:
        significand = significand.rstrip("0").rstrip(".")
    return significand + separator + exponent
