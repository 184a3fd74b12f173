"""Reads an expression as people and models write it, and computes it on the way. Nothing is executed."""

import inspect
import operator
import re
import time
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from toolbridge_tools import ToolError
from toolbridge_tools.calc.functions import ALIASES, CONSTANTS, FUNCTIONS, SENSITIVE, factorial, radians, sqrt
from toolbridge_tools.calc.numbers import (
    MAX_DIGITS,
    ROUNDING_NOISE,
    Approximation,
    Result,
    bounded,
    power,
    settled,
    too_large,
)

MAX_LENGTH = 5000
MAX_CPU_S = 2

_SYMBOLS = str.maketrans(
    {"×": "*", "·": "*", "⋅": "*", "÷": "/", "−": "-", "–": "-", "π": "pi"}
    | dict.fromkeys("$€£¥￥₹₽₩₺₴₪")
    # Chinese and Japanese keyboards type full-width forms. NFKC would also turn 1½ into 11/2.
    | {chr(code + 0xFEE0): chr(code) for code in range(ord("%"), ord("~"))}
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_RADIX_NUMBER = r"0x[0-9a-f]+|0b[01]+|0o[0-7]+"
_GROUPED_NUMBER = r"[1-9]\d{0,2}(?:,\d{3})+(?!\d)(?:\.\d*)?"
_PLAIN_NUMBER = r"(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_NAME = r"[a-z][a-z0-9]*"
_WORD_END = r"(?![a-z])"
# `%` is the remainder when an operand follows it, as in `10 % 3` and `10 % -3`.
_PERCENT = (
    rf"percent{_WORD_END}|(?<! )%(?=\s*-)|%(?!\s*(?:-?[\d.(]|(?!(?:of|x|times|plus|minus){_WORD_END})[a-z]))"
)
_PRODUCT_OPERATORS: dict[str, Callable[[Fraction, Fraction], Fraction | int]] = {
    rf"\*|(?:x|times|of|multiplied by){_WORD_END}": operator.mul,
    "//": operator.floordiv,
    "/|divided by": operator.truediv,
    rf"%|mod(?:ulo)?{_WORD_END}": operator.mod,
}


class _Percentage(Fraction):
    """Written with a percent sign, so `80 + 15%` adds 15% of 80."""


def calculate(expression: str) -> Result:
    if len(expression) > MAX_LENGTH:
        raise ToolError(f"The expression is longer than {MAX_LENGTH} characters. Split it into steps.")
    try:
        return _Parser(_normalised(expression)).result()
    except ZeroDivisionError:
        raise ToolError("Division by zero.") from None
    except RecursionError:
        raise ToolError("The expression is nested too deeply. Split it into steps.") from None
    except ValueError as error:
        raise ToolError(f"The result is undefined: {error}.") from None


def _normalised(expression: str) -> str:
    text = " ".join(expression.lower().translate(_SYMBOLS).split()).lstrip("= ").rstrip("=? ")
    text = re.sub(r"\b(?:math|np|numpy)\.", "", text)
    return re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda raised: f"^({raised[0].translate(_SUPERSCRIPTS)})", text)


class _Parser:
    """Recursive descent, with one method for each level of precedence."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._roundings = 0
        self._deadline = time.thread_time() + MAX_CPU_S
        self._commas_separate = False

    def result(self) -> Result:
        value = self._sum()
        if self._peek("."):
            raise self._expected("an operator such as + or *")
        return Result(Fraction(value), exact=not self._roundings)

    def _sum(self) -> Fraction:
        roundings = self._roundings
        value = self._product()
        while sign := self._take(rf"[-+]|(?:plus|minus){_WORD_END}"):
            term = self._product()
            percentages = isinstance(value, _Percentage) and isinstance(term, _Percentage)
            if isinstance(term, _Percentage) and not percentages:
                term *= value
            value = self._checked(value + term if sign in ("+", "plus") else value - term)
            if self._roundings > roundings and abs(value) < abs(term) * ROUNDING_NOISE:
                value = Fraction(0)  # sqrt(2)^2 - 2
            if percentages:
                value = _Percentage(value)
        return value

    def _product(self) -> Fraction:
        roundings = self._roundings
        value = self._signed()
        while True:
            if apply := next((f for spelling, f in _PRODUCT_OPERATORS.items() if self._take(spelling)), None):
                operand = self._signed()
                if self._roundings > roundings and apply in (operator.floordiv, operator.mod):
                    value = settled(value / operand) * operand
                value = self._checked(apply(value, operand))
            elif self._peek(rf"[(√]|(?!(?:plus|minus){_WORD_END})[a-z]"):  # 2(3 + 4) and 2pi
                value = self._checked(value * self._power())
            else:
                return value

    def _signed(self) -> Fraction:
        if sign := self._take("[-+]"):
            value = self._signed()
            return type(value)(-value) if sign == "-" else value
        return self._power()

    def _power(self) -> Fraction:
        base = self._suffixed()
        return self._checked(power(base, self._signed())) if self._take(r"\*\*|\^") else base

    def _suffixed(self) -> Fraction:
        value = self._operand()
        if self._take("!(?![!=])"):
            return self._checked(factorial(value))
        if self._take(rf"°|deg(?:rees?)?{_WORD_END}"):
            return self._checked(radians(value))
        if self._take(_PERCENT):
            return _Percentage(value / 100)
        return value

    def _operand(self) -> Fraction:
        if self._take(r"\("):
            value = self._sum()
            self._require(")")
            return Fraction(value)
        if self._take("√"):
            return self._checked(sqrt(self._operand()))
        if name := self._take(_NAME):
            return self._checked(CONSTANTS[name] if name in CONSTANTS else self._call(name))
        return self._checked(self._number())

    def _number(self) -> Fraction:
        if digits := self._take(_RADIX_NUMBER):
            return Fraction(int(digits, 0))
        if grouped := self._peek(_GROUPED_NUMBER):
            if not self._commas_separate:
                self._take(_GROUPED_NUMBER)
                return Fraction(Decimal(grouped.replace(",", "")))
            if ", " in self._text or ",0" in grouped:
                raise ToolError(f"{grouped} could be one number or several. Leave out thousands separators.")
        if not (digits := self._take(_PLAIN_NUMBER)):
            raise self._expected("a number")
        if abs(float(digits.partition("e")[2] or 0)) > MAX_DIGITS:
            raise too_large()
        return Fraction(Decimal(digits))

    def _call(self, name: str) -> Fraction | int:
        name = ALIASES.get(name, name)
        if not (function := FUNCTIONS.get(name)):
            raise ToolError(
                f"Unknown name {name!r}. Send only numbers, operators, the constants {', '.join(CONSTANTS)} "
                f"and the functions {', '.join(FUNCTIONS)}."
            )
        signature = inspect.signature(function)
        outer, self._commas_separate = self._commas_separate, len(signature.parameters) > 1
        self._require("(")
        roundings = self._roundings
        is_list = self._take(r"\[")
        arguments = [self._sum()]
        while self._take(","):
            arguments.append(self._sum())
        if is_list:
            self._require("]")
        self._require(")")
        self._commas_separate = outer
        try:
            signature.bind(*arguments)
        except TypeError as error:
            raise ToolError(f"Wrong arguments for {name}: {error}.") from None
        if name in SENSITIVE and self._roundings > roundings:
            arguments = list(map(settled, arguments))
        return function(*arguments)

    def _checked(self, value: Fraction | int) -> Fraction:
        if time.thread_time() > self._deadline:
            raise ToolError(f"The calculation takes more than {MAX_CPU_S} s. Split it into steps.")
        kept = bounded(Fraction(value))
        if isinstance(value, Approximation) or isinstance(kept, Approximation):
            self._roundings += 1
        return Fraction(kept)

    def _peek(self, pattern: str) -> str | None:
        if self._text.startswith(" ", self._position):
            self._position += 1
        found = re.compile(pattern).match(self._text, self._position)
        return found[0] if found else None

    def _take(self, pattern: str) -> str | None:
        token = self._peek(pattern)
        self._position += len(token or "")
        return token

    def _require(self, symbol: str) -> None:
        if not self._take(re.escape(symbol)):
            raise self._expected(repr(symbol))

    def _expected(self, what: str) -> ToolError:
        rest = self._text[self._position :]
        hint = " Write decimals with a point, and send one expression at a time." if rest[:1] == "," else ""
        return ToolError(
            f"Expected {what} at {repr(rest[:20]) if rest else 'the end of the expression'}.{hint}"
        )
