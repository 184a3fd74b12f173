"""Rational numbers: arithmetic that refuses a costly operation before it starts, and how a result is written."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

import mpmath

from toolbridge_tools import ToolError

MAX_DIGITS = 4000
# Irrational values are carried to far more digits than are shown.
WORKING_DIGITS = 40
# The digits after these hold only the errors of rounding, such as what is left of sin(pi).
_TRUSTED_DIGITS = 35
ROUNDING_NOISE = Fraction(1, 10**_TRUSTED_DIGITS)
_LIMIT = 10**MAX_DIGITS
_SHOWN_DIGITS = 15
_MAX_EXACT_PLACES = 100
_MAX_FRACTION_LENGTH = 60


class Approximation(Fraction):
    """A rounded value."""


@dataclass(frozen=True)
class Result:
    """A computed number, and whether it is exact or was rounded on the way."""

    value: Fraction
    exact: bool


def too_large() -> ToolError:
    return ToolError(
        f"A number in this calculation would have more than {MAX_DIGITS} digits. Use smaller numbers."
    )


def to_decimal(value: Fraction, digits: int) -> Decimal:
    return Context(prec=digits).divide(value.numerator, value.denominator)


def settled(value: Fraction) -> Fraction:
    """Drop the noise before a step would magnify it: ceil(sqrt(2) * sqrt(8)) is 4."""
    return Fraction(to_decimal(value, _TRUSTED_DIGITS))


def bounded(value: Fraction) -> Fraction:
    """Refuse a value of extreme size, and round one that only has too many decimal places."""
    if abs(value.numerator) < _LIMIT and value.denominator < _LIMIT:
        return value
    rounded = to_decimal(value, WORKING_DIGITS)
    if abs(rounded.adjusted()) >= MAX_DIGITS:
        raise too_large()
    return Approximation(rounded)


def approximate(function: Callable[..., Any], *arguments: Fraction) -> Fraction:
    """Apply an mpmath function. The spare digits let log(1000, 10) round to 3 and not just below it."""
    # Every digit of an argument may matter, as in sin(10^60) and log(1 + 10^-60).
    argument_digits = max((argument.numerator.bit_length() // 3 for argument in arguments), default=0)
    with mpmath.workdps(WORKING_DIGITS + 10 + argument_digits):
        value = function(*(mpmath.mpf(argument.numerator) / argument.denominator for argument in arguments))
    if isinstance(value, mpmath.mpc) or not mpmath.isfinite(value):
        raise ToolError("The result is not a real number. Check the function's argument.")
    if value and abs(mpmath.mag(value)) > _LIMIT.bit_length():
        raise too_large()
    return Approximation(mpmath.nstr(mpmath.mpf(value, dps=WORKING_DIGITS + 10), WORKING_DIGITS))


def whole(value: Fraction) -> int:
    if value.denominator != 1:
        raise ToolError(f"A whole number is needed in place of {to_decimal(value, 15)}.")
    return value.numerator


def power(base: Fraction, exponent: Fraction) -> Fraction:
    if base < 0:
        if exponent.denominator % 2 == 0:
            raise ToolError("An even root of a negative number is not a real number.")
        magnitude = power(-base, exponent)
        return type(magnitude)(-magnitude) if exponent.numerator % 2 else magnitude
    if base == 0 and exponent < 0:
        raise ZeroDivisionError
    if base in (0, 1):
        return base if exponent else Fraction(1)
    if abs(exponent * approximate(mpmath.log10, base)) > MAX_DIGITS:
        raise too_large()
    root = _rational_root(base, exponent.denominator)
    if root and abs(exponent.numerator) <= MAX_DIGITS / math.log10(max(root.numerator, root.denominator)):
        return root**exponent.numerator
    return approximate(mpmath.power, base, exponent)


def _rational_root(value: Fraction, degree: int) -> Fraction | None:
    numerator, denominator = _whole_root(value.numerator, degree), _whole_root(value.denominator, degree)
    return Fraction(numerator, denominator) if numerator and denominator else None


def _whole_root(number: int, degree: int) -> int | None:
    if degree == 1 or number == 1:
        return number
    if degree > number.bit_length():
        return None
    with mpmath.workprec(number.bit_length() // degree + 32):
        root = int(mpmath.nint(mpmath.root(number, degree)))
    return root if root**degree == number else None


def display(result: Result) -> str:
    """The result, written so that a reader can tell whether it is exact."""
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
