"""Following, trimming and expanding the references in an input schema."""

from copy import deepcopy

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbridge.core.json import dumps
from toolbridge.core.schemas import inline_references, references, resolve, trim

pytestmark = pytest.mark.pure

TEXT = {"type": "string"}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def holding(definitions=None, **properties):
    return {"type": "object", "properties": properties} | ({"$defs": definitions} if definitions else {})


@pytest.mark.parametrize("reference", ["#/$defs/a~1b", "#/$defs/~01", "#/$defs/a%20b", "#/anyOf/1"])
def test_a_pointer_is_unescaped_and_may_index_a_list(reference):
    assert resolve({"$defs": {"a/b": TEXT, "~1": TEXT, "a b": TEXT}, "anyOf": [{}, TEXT]}, reference) is TEXT


@pytest.mark.parametrize(
    "reference", ["#/none", "#/anyOf/x", "#/anyOf/9", "#/type", "other.json#/anyOf/0", 5]
)
def test_a_broken_or_remote_reference_leads_nowhere(reference):
    assert resolve({"type": "object", "anyOf": [TEXT]}, reference) is None


def test_trimming_keeps_just_the_definitions_that_can_be_reached():
    used = {"a": {"items": ref("b")}, "b": {"anyOf": [ref("a"), TEXT]}}
    schema = holding(used | {"unused": ref("also"), "also": TEXT}, x=ref("a")) | {"$schema": "draft"}
    assert trim(schema) == holding(used, x=ref("a"))


def test_a_root_that_is_a_reference_shows_its_targets_properties():
    node = holding(title=TEXT, children={"items": ref("node")}) | {"required": ["title"]}
    definitions = {"alias": ref("node"), "node": node}
    assert trim(ref("alias") | {"$defs": definitions}) == node | {"$defs": {"node": node}}
    extended = trim(ref("node") | holding(definitions, note=TEXT) | {"required": ["note"]})
    assert [*extended["properties"], *extended["required"]] == ["title", "children", "note", "title", "note"]


def test_an_anchor_keeps_every_definition():
    schema = holding({"a": {"$anchor": "here"}, "b": TEXT}, x={"$ref": "#here"})
    assert trim(schema) == schema


def test_data_that_looks_like_a_keyword_is_left_alone():
    schema = holding(**{"$schema": TEXT, "$ref": {"default": {"$schema": "mine", "$ref": "#/x"}}})
    assert (trim(schema), inline_references(schema), [*references(schema)]) == (schema, schema, [])


@pytest.mark.parametrize("schema", [{}, {"type": "string"}, {"properties": None}])
def test_the_root_is_always_an_object_with_properties(schema):
    assert trim(schema) == holding()


def test_the_words_beside_a_reference_win():
    schema = holding({"a": TEXT | {"description": "Any."}}, x=ref("a") | {"description": "This."})
    assert inline_references(schema) == holding(x=TEXT | {"description": "This."})


def test_a_recursive_reference_keeps_its_type_and_a_broken_one_accepts_anything():
    schema = holding({"node": holding(next=ref("node"))}, x=ref("node"), y=ref("missing"))
    assert inline_references(schema) == holding(x=holding(next={"type": "object"}), y={})


def test_references_that_double_at_each_level_stay_small():
    levels = {str(n): holding(left=ref(n + 1), right=ref(n + 1)) for n in range(40)}
    assert len(dumps(inline_references(holding(levels, x=ref(0))))) < 50_000


def schemas(*names):
    return st.recursive(
        st.sampled_from([TEXT, {"type": "integer"}, *map(ref, names)]),
        lambda inner: (
            inner.map(lambda items: {"type": "array", "items": items})
            | st.lists(inner, min_size=1, max_size=2).map(lambda options: {"anyOf": options})
        ),
        max_leaves=3,
    )


@given(
    st.fixed_dictionaries({"a": schemas("b", "c"), "b": schemas("c"), "c": schemas()}), schemas("a", "b", "c")
)
def test_neither_rewrite_changes_what_is_valid_or_its_input(definitions, argument):
    schema = holding(definitions, x=argument)
    original = deepcopy(schema)
    validators = [*map(jsonschema_rs.validator_for, (schema, trim(schema), inline_references(schema)))]
    for value in ("a", 1, None, [], ["a"], [1, "a"], [[1]], [["a"]]):
        assert len({validator.is_valid({"x": value}) for validator in validators}) == 1
    assert (schema, [*references(inline_references(schema))]) == (original, [])
