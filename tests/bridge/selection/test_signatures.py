"""A signature holds all that a valid call needs, and little else."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbridge.core.tools import Catalogue
from toolbridge.selection import Detail, signature

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
LINES = [Detail.BARE, Detail.BRIEF, Detail.LIKELY]


def record(optional=None, **required):
    return {"type": "object", "properties": required | (optional or {}), "required": list(required)}


def line(schema=None, description="", detail=Detail.BRIEF, **listing):
    entry = {"name": "do", "description": description, "inputSchema": schema or {}} | listing
    return signature(Catalogue.build({"s": [entry]})["s__do"], detail)


@pytest.mark.parametrize("detail", LINES)
def test_a_required_enum_is_whole_however_deep(detail):
    choices = [f"a_rather_long_choice_{number}" for number in range(30)]
    schema = record(a={"type": "array", "items": record(b=record(c=record(d={"enum": choices}, e=INTEGER)))})
    assert line(schema, detail=detail) == f"s__do(a: [{{b: {{c: {{d: {'|'.join(choices)}, e: int}}}}}}])"


LONG = "urn:example:" + "x" * 200


@pytest.mark.parametrize("word", [LONG, LONG.replace(":", "/")])
def test_a_long_choice_constant_or_name_is_whole(word):
    for schema in (record(a={"enum": [word, "b"]}), record(a={"const": word}), record(**{word: INTEGER})):
        assert word in line(schema)


@pytest.mark.parametrize("value", ["x" * 10**5, "x " * 10**5, [0] * 10**5], ids=["word", "text", "list"])
def test_a_value_that_has_to_be_cut_is_marked(value):
    text = line(record(a={"const": value}))
    assert len(text) < 4100 and text.endswith("…)")


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (record(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": record(b=INTEGER)}}, "(a: {b: int})"),
        (record(a={"allOf": [record(b=INTEGER), record(c=STRING)]}), "(a: {b: int, c})"),
        (
            record(a={"oneOf": [record(kind={"const": "x"}, n=INTEGER), record(kind={"const": "y"})]}),
            '(a: {kind: "x", n: int}|{kind: "y"})',
        ),
        (record(a={"anyOf": [INTEGER, {"type": "null"}]}), "(a: int)"),
        (
            record(
                a={"type": "array", "items": record(b=INTEGER), "anyOf": [{"maxItems": 1}, {"minItems": 3}]}
            ),
            "(a: [{b: int}])",
        ),
        (record(a={"enum": ["1", 2, "<", "a b"]}), r'(a: "1"|2|"\u003c"|"a b")'),
        (record(a={"enum": ["-1", "a  b", "東\u3000京"]}), r'(a: "-1"|"a \u0020b"|"東\u3000京")'),
        (record(a={"type": "array", "prefixItems": [INTEGER, STRING]}), "(a: [int, str])"),
        ({"oneOf": [record(a=INTEGER), record(b=STRING)]}, "() & ({a: int}|{b})"),
        (record({f"o{n}": STRING for n in range(70)}, a=INTEGER), "o63?, …)"),
    ],
)
def test_each_way_to_state_a_type(schema, expected):
    assert line(schema).endswith(expected)


@pytest.mark.parametrize(
    "description",
    [
        "Notion | Make a page\nError Responses:\n400: Bad request",
        "## Purpose\nMake a page\n## Limits\nNone at all",
        "Make a page Error Responses: 400: Bad request",
        "## Purpose\n\nMake a\npage\n\nArgs:\n    title: its title",
    ],
)
def test_a_summary_has_no_noise(description):
    assert line(description=description) == "s__do() Make a page"


def test_a_summary_in_a_language_without_spaces_is_not_cut_back_to_its_first_word():
    description = "GitHub " + "の課題を検索して結果を返す" * 10
    assert line(description=description) == f"s__do() {description[:70]}…"


def test_a_likely_match_keeps_what_is_said_of_formats():
    schema = record(
        day=STRING | {"description": "The day of the trip. Write it as DD.MM.YYYY."},
        city=STRING | {"description": "The city"},
        wait=INTEGER | {"description": "In milliseconds"},
        at=STRING | {"format": "date-time"},
        seat=STRING,
    )
    description = "Book a trip. It is great fun.\n\nArgs:\n    seat: a row and a letter, like '12C'\n"
    assert line(schema, description, Detail.LIKELY) == (
        "s__do(day /* Write it as DD.MM.YYYY */, city, wait: int /* In milliseconds */, at /* date-time */, seat)"
        " Book a trip. seat: a row and a letter, like '12C'"
    )
    assert line(schema, description) == "s__do(day, city, wait: int, at, seat) Book a trip."


def test_an_output_schema_is_the_return_type():
    orders = {"type": "array", "items": record(id=INTEGER, status={"enum": ["late", "sent"]})}
    returned = record({"next": STRING}, orders=orders)
    assert line(outputSchema=returned) == "s__do() -> {orders: [{id: int, status: late|sent}], next?}"


def test_a_large_return_type_loses_its_deepest_levels_first():
    wide = record(**{f"field_{number}": INTEGER for number in range(200)})
    assert line(outputSchema=record(total=INTEGER, rows=wide)) == "s__do() -> {total: int, rows: {}}"
    assert len(line(outputSchema=wide)) < 200


KEYWORDS = st.sampled_from(
    "type properties required items prefixItems anyOf oneOf allOf enum const additionalProperties description".split()
)
ANY_SCHEMA = st.recursive(
    st.none() | st.booleans() | st.text(max_size=5) | st.sampled_from(["object", "array", "string", "</a>"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=4),
    max_leaves=25,
)


@given(ANY_SCHEMA, st.text(), st.sampled_from(LINES))
def test_any_schema_gives_one_line_that_closes_no_element(schema, description, detail):
    text = line(record(a=schema), description, detail, outputSchema=schema)
    assert text.startswith("s__do(a") and text.isprintable() and "<" not in text
