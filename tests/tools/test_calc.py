import operator
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolbridge_tools import ToolError
from toolbridge_tools.calc.functions import FUNCTIONS
from toolbridge_tools.calc.numbers import display
from toolbridge_tools.calc.parser import calculate
from tools.processes import stdio_server

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@pytest.fixture(scope="module")
def calc():
    with stdio_server("calc") as server:
        yield server


def test_offers_one_read_only_tool(calc):
    assert calc.effects() == {"evaluate": "read"}


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        ("17 * 23", "391"),
        ("（１＋２）×３", "9"),
        ("₹500 * 2", "1000"),
        ("ceil(sqrt(2) * sqrt(8))", "4 (approximate)"),
        ("floor(sqrt(3)^2) + floor(sqrt(5)^2) + floor(sqrt(7)^2)", "15 (approximate)"),
        ("sqrt(3)^2 // 1 + sqrt(5)^2 // 1 + sqrt(7)^2 % 1", "8 (approximate)"),
        ("acos(sqrt(2)^2 / 2)", "0 (approximate)"),
        ("sqrt(2)^2 - 2", "0 (approximate)"),
        ("0 * pi + mod(10^50 + 7, 10) + (10^50 + 1 - 10^50)", "8 (approximate)"),
        ("0.1 + 0.2", "0.3"),
        ("1/3 + 1/2", "0.833333333333333 (exactly 5/6)"),
        ("10**20 / 3", "33333333333333333333.333 (exactly 100000000000000000000/3)"),
        ("2^100", "1267650600228229401496703205376"),
        ("2^3^2", "512"),
        ("-2^2", "-4"),
        ("2**-3", "0.125"),
        ("1e3 + .5", "1000.5"),
        ("0xff + 0b11 + 007 + 1_000", "1265"),
        ("$1,234.50 × 2 =", "2469"),
        ("12 ÷ 4 − 1", "2"),
        ("3 x 4", "12"),
        ("6 times 7 plus 1", "43"),
        ("2(3 + 4)", "14"),
        ("5² + 10⁻¹", "25.1"),
        ("5!", "120"),
        ("7 // 2", "3"),
        ("10 % 3", "1"),
        ("10%3", "1"),
        ("10 % -3", "-2"),
        ("10 mod 4", "2"),
        ("15% of 80", "12"),
        ("80 * 15%", "12"),
        ("80 + 15%", "92"),
        ("80 - 15% - 8", "60"),
        ("50% + 10% + 5%", "0.65"),
        ("1000 * (1 + 5%)^2", "1102.5"),
        ("√144", "12"),
        ("math.sqrt(1,024)", "32"),
        ("sqrt(10^60)", "1" + "0" * 30),
        ("(-8)^(1/3)", "-2"),
        ("(4/9)^0.5", "0.666666666666667 (exactly 2/3)"),
        ("sqrt(3)", "1.73205080756888 (approximate)"),
        ("2π", "6.28318530717959 (approximate)"),
        ("sin(30°)", "0.5 (approximate)"),
        ("cos(Math.PI / 2)", "0 (approximate)"),
        ("floor(log(1000, 10))", "3 (approximate)"),
        ("1.0001^10000", "2.71814592682522 (approximate)"),
        ("(1 + 1/10^60)^(10^60)", "2.71828182845905 (approximate)"),
        ("ln(1 + 1e-60)", "1e-60 (approximate)"),
        ("2e3999^0.5", "4.47213595499958e+1999 (approximate)"),
        ("round(2.5) + round(1.005, 2)", "4.01"),
        ("gcd(120,180)", "60"),
        ("mean([1, 2, 6])", "3"),
        ("nCr(52, 5)", "2598960"),
        ("pow(2, 10^18, 7)", "2"),
        ("(-1)^(10^100 + 1)", "-1"),
    ],
)
def test_answers(calc, expression, answer):
    assert calc.text("evaluate", expression=expression) == answer


@pytest.mark.parametrize(
    "expression",
    [
        "9**9**9",
        "9^-9^9",
        "2^(10^3999)",
        "1e999999999",
        "1e-999999999",
        "(10^9)!",
        "exp(10^100)",
        "cosh(10^100)",
        "comb(10^9, 10^8)",
        "perm(10^3000, 10^5)",
        "round(1/3, 10^9)",
        "root(2, 1e-100)",
        "10^3000 * 10^3000",
        "prod(10^3000, 10^3000, 10^3000)",
        "9" * 4500,
    ],
    ids=lambda expression: expression[:30],
)
def test_refuses_huge_numbers(calc, expression):
    assert "more than 4000 digits" in calc.error("evaluate", expression=expression)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("", "Expected a number"),
        ("1/0", "Division by zero"),
        ("0^-1", "Division by zero"),
        ("sqrt(-1)", "not a real number"),
        ("asin(2)", "not a real number"),
        ("ln(0)", "above zero"),
        ("tan(90°)", "undefined"),
        ("2.5!", "whole number"),
        ("(1 + 2", "Expected ')'"),
        ("1 000", "Expected an operator"),
        ("3,14 * 2", "decimals with a point"),
        ("max(1,200, 3)", "one number or several"),
        ("sqrt(1, 2)", "Wrong arguments for sqrt"),
        ("open('notes.txt')", "Unknown name 'open'"),
        ("(" * 2000 + "1" + ")" * 2000, "nested too deeply"),
        ("1+" * 3000 + "1", "longer than 5000"),
    ],
    ids=lambda text: text[:30],
)
def test_names_the_cause_of_a_refusal(calc, expression, cause):
    assert cause in calc.error("evaluate", expression=expression)


def test_bad_calls_say_what_is_expected(calc):
    assert calc.error("evaluate") == "Invalid arguments. expression: Field required."
    assert calc.error("evaluate", expr="1") == "Unknown argument 'expr'. The arguments are: expression."
    assert calc.error("add") == "Unknown tool 'add'. The tools are: evaluate."


@pytest.mark.pure
def test_a_long_calculation_is_stopped(monkeypatch):
    monkeypatch.setattr("toolbridge_tools.calc.parser.MAX_CPU_S", 0.001)
    with pytest.raises(ToolError, match="takes more than"):
        calculate("+".join(["sin(1e3999)"] * 400))


OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


@pytest.mark.pure
@seeded
@given(
    st.lists(st.tuples(st.sampled_from(list(OPERATORS)), st.decimals("0.001", 999, places=3)), max_size=12)
)
def test_agrees_with_fractions(steps):
    text, value = "1", Fraction(1)
    for symbol, number in steps:
        text, value = f"({text} {symbol} {number})", OPERATORS[symbol](value, Fraction(number))
    result = calculate(text)
    assert (result.value, result.exact) == (value, True)


NUMBERS = st.sampled_from(["0", "1", "-1", "2", "0.5", "-7/3", "pi", "1e3999", "1e-3999", "1000", "5%"])
EXPRESSIONS = st.recursive(
    NUMBERS,
    lambda inner: (
        st.builds(
            "({}){}({})".format, inner, st.sampled_from(["+", "*", "/", "//", "%", "^", "!", "°"]), inner
        )
        | st.builds(
            "{}({})".format,
            st.sampled_from(list(FUNCTIONS)),
            st.lists(inner, min_size=1, max_size=3).map(", ".join),
        )
    ),
    max_leaves=4,
)


@pytest.mark.pure
@seeded
@given(EXPRESSIONS | st.text("0123456789.,e+-*/^%!() x²", max_size=12))
def test_anything_gets_a_number_or_a_refusal(expression):
    try:
        assert display(calculate(expression)).lstrip("-")[0].isdigit()
    except ToolError as refusal:
        assert str(refusal).endswith(".")
