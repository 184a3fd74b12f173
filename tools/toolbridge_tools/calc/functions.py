"""The functions and constants that an expression may name."""

import math
import statistics
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import mpmath

from toolbridge_tools import ToolError
from toolbridge_tools.calc.numbers import (
    MAX_DIGITS,
    ROUNDING_NOISE,
    Approximation,
    approximate,
    bounded,
    power,
    too_large,
    whole,
)

_MAX_MODULAR_DIGITS = 300

CONSTANTS = {
    "pi": approximate(lambda: +mpmath.pi),
    "tau": approximate(lambda: 2 * mpmath.pi),
    "e": approximate(lambda: +mpmath.e),
}


def factorial(n: Fraction) -> Fraction:
    return _permutations(n, n)


def radians(degrees: Fraction) -> Fraction:
    return approximate(mpmath.radians, degrees)


def sqrt(x: Fraction) -> Fraction:
    return power(x, Fraction(1, 2))


def _counts(n: Fraction, k: Fraction) -> tuple[int, int]:
    if n < 0 or k < 0:
        raise ToolError("Factorials, combinations and permutations need numbers that are not negative.")
    return whole(n), whole(k)


def _refuse_long_product(factors: int, typical_factor: int) -> None:
    if factors > MAX_DIGITS / math.log10(max(typical_factor, 2)):
        raise too_large()


def _permutations(n: Fraction, k: Fraction) -> Fraction:
    items, chosen = _counts(n, k)
    if chosen <= items:
        _refuse_long_product(chosen, items // 3)
    return Fraction(math.perm(items, chosen))


def _combinations(n: Fraction, k: Fraction) -> Fraction:
    items, chosen = _counts(n, k)
    if (fewer := min(chosen, items - chosen)) > 0:
        _refuse_long_product(fewer, items // fewer)
    return Fraction(math.comb(items, chosen))


def _pow(base: Fraction, exponent: Fraction, modulus: Fraction | None = None) -> Fraction:
    if modulus is None:
        return power(base, exponent)
    if max(abs(exponent), abs(modulus)) >= 10**_MAX_MODULAR_DIGITS:
        raise ToolError(f"The exponent and the modulus may have at most {_MAX_MODULAR_DIGITS} digits.")
    return Fraction(pow(whole(base), whole(exponent), whole(modulus)))


def _round(x: Fraction, places: Fraction = Fraction(0)) -> Fraction:
    """Halves go away from zero, as in school and in spreadsheets."""
    scale = power(Fraction(10), Fraction(whole(places)))
    magnitude = math.floor(abs(x) * scale + Fraction(1, 2)) / scale
    return -magnitude if x < 0 else magnitude


def _log(x: Fraction, base: Fraction | None = None) -> Fraction:
    if x <= 0 or (base is not None and base <= 0):
        raise ToolError("A logarithm needs a number above zero.")
    return approximate(mpmath.log, x) if base is None else approximate(mpmath.log, x, base)


def _wave(function: Callable[..., Any], x: Fraction) -> Fraction:
    value = approximate(function, x)
    return Approximation(0) if abs(value) < ROUNDING_NOISE and abs(x) > 1 else value


def _tan(x: Fraction) -> Fraction:
    if not (cosine := _wave(mpmath.cos, x)):
        raise ToolError("The tangent of this angle is undefined.")
    return Approximation(_wave(mpmath.sin, x) / cosine)


def _growing(function: Callable[..., Any], x: Fraction) -> Fraction:
    if abs(x) > MAX_DIGITS * math.log(10):
        raise too_large()
    return approximate(function, x)


def _folding(step: Callable[[Fraction, Fraction], Fraction | int]) -> Callable[..., Fraction]:
    """A function of many numbers that checks the size after each of them."""

    def fold(first: Fraction, *rest: Fraction) -> Fraction:
        def checked(total: Fraction, x: Fraction) -> Fraction:
            value = bounded(Fraction(step(total, x)))
            return Approximation(value) if isinstance(total, Approximation) else value

        return reduce(checked, rest, first)

    return fold


_sum = _folding(lambda x, y: x + y)


def _mean(first: Fraction, *rest: Fraction) -> Fraction:
    total = _sum(first, *rest)
    return type(total)(total / (1 + len(rest)))


def _unary(function: Callable[..., Any]) -> Callable[[Fraction], Fraction]:
    return lambda x: approximate(function, x)


FUNCTIONS: dict[str, Callable[..., Fraction | int]] = {
    "abs": lambda x: abs(x),
    "round": _round,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "mod": lambda x, y: x % y,
    "pow": _pow,
    "sqrt": sqrt,
    "cbrt": lambda x: power(x, Fraction(1, 3)),
    "root": lambda x, degree: power(x, 1 / degree),
    "hypot": lambda x, y: sqrt(x * x + y * y),
    "exp": partial(_growing, mpmath.exp),
    "ln": lambda x: _log(x),
    "log": _log,
    "log2": lambda x: _log(x, Fraction(2)),
    "log10": lambda x: _log(x, Fraction(10)),
    "sin": partial(_wave, mpmath.sin),
    "cos": partial(_wave, mpmath.cos),
    "tan": _tan,
    "asin": _unary(mpmath.asin),
    "acos": _unary(mpmath.acos),
    "atan": _unary(mpmath.atan),
    "atan2": lambda y, x: approximate(mpmath.atan2, y, x),
    "sinh": partial(_growing, mpmath.sinh),
    "cosh": partial(_growing, mpmath.cosh),
    "tanh": _unary(mpmath.tanh),
    "radians": radians,
    "degrees": _unary(mpmath.degrees),
    "factorial": factorial,
    "comb": _combinations,
    "perm": _permutations,
    "gcd": _folding(lambda x, y: math.gcd(whole(x), whole(y))),
    "lcm": _folding(lambda x, y: math.lcm(whole(x), whole(y))),
    "min": _folding(min),
    "max": _folding(max),
    "sum": _sum,
    "prod": _folding(lambda x, y: x * y),
    "mean": _mean,
    "median": lambda first, *rest: statistics.median((first, *rest)),
    "fraction": lambda numerator, denominator=1: numerator / denominator,
}

# These jump, or need an argument to be exactly whole or within a range, so a tiny error changes the answer.
SENSITIVE = frozenset("round floor ceil trunc mod asin acos factorial comb perm gcd lcm".split())

ALIASES = {
    "arccos": "acos",
    "arcsin": "asin",
    "arctan": "atan",
    "average": "mean",
    "avg": "mean",
    "binomial": "comb",
    "ceiling": "ceil",
    "choose": "comb",
    "fabs": "abs",
    "fact": "factorial",
    "int": "trunc",
    "ncr": "comb",
    "npr": "perm",
    "power": "pow",
    "product": "prod",
}
