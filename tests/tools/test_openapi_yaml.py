"""Descriptions in YAML are read by the rules of version 1.2."""

import pytest

from tools.rest_api import listed


@pytest.mark.pure
def test_the_unquoted_values_of_a_text_enum_keep_their_spelling(tmp_path):
    (tmp_path / "api.yaml").write_text("""
openapi: 3.0.1
paths: {/p: {get: {parameters: [{name: x, in: query, schema: {type: string, enum: [01, 1.10, 1e3, True, ~]}}]}}}
""")
    schema = listed(tmp_path / "api.yaml")["get_p"].input_schema
    assert schema["properties"]["x"]["enum"] == ["01", "1.10", "1e3", "True", None]


@pytest.mark.pure
@pytest.mark.parametrize("about", ['"Done \\uD83D\\uDE00"', "|\n    \tIndented\n    by a tab"])
def test_yaml_that_libyaml_refuses_is_read(tmp_path, about):
    text = f"openapi: 3.0.1\ninfo:\n  description: {about}\npaths: {{/p: {{get: {{summary: NO}}}}}}"
    (tmp_path / "api.yaml").write_text(text)
    assert listed(tmp_path / "api.yaml")["get_p"].description == "NO."


@pytest.mark.pure
def test_another_programs_yaml_tags_do_not_cost_the_file(tmp_path):
    (tmp_path / "api.yaml").write_text(
        "openapi: 3.0.1\npaths: {/p: {get: {summary: <<, x-uri: !Sub 'arn', x-role: !GetAtt [a, b]}}}"
    )
    assert listed(tmp_path / "api.yaml")["get_p"].description == "<<."


def yaml_value(folder, written, before="", encoding="utf-8"):
    """What a description's YAML scalar is read as."""
    paths = f"paths:\n  /p:\n    get:\n      parameters:\n      - in: query\n        name: {written}\n"
    (folder / "api.yaml").write_bytes(f"openapi: 3.1.0\n{before}\n{paths}".encode(encoding))
    (name,) = listed(folder / "api.yaml")["get_p"].input_schema["properties"]
    return name


@pytest.mark.pure
@pytest.mark.parametrize(
    ("anchor", "before"),
    [("a", ""), ("a", "x-tab:\ta"), ("a", 'x-emoji: "\\uD83D\\uDE00"'), ("schemas/é.v1", ""), ("a:b", "")],
)
def test_a_yaml_alias_is_the_latest_anchor_of_its_name(tmp_path, anchor, before):
    anchors = f"{before}\nx-old: &{anchor} [old]\nx-new: {{k: &{anchor} new}}"
    assert yaml_value(tmp_path, f"*{anchor}", anchors) == "new"


@pytest.mark.pure
@pytest.mark.parametrize("character", "\u2028\u2029\x85\x92\x7f\uffff")
@pytest.mark.parametrize("style", ["{}", '"{}"', "'{}'", "|-\n          {}"])
def test_yaml_keeps_the_characters_that_version_1_1_did_not(tmp_path, character, style):
    text = f"a {character} b"
    assert yaml_value(tmp_path, style.format(text), f"# {text}: [") == text


@pytest.mark.pure
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_yaml_in_any_encoding_keeps_private_characters(tmp_path, encoding):
    written = '"\u2028\U00100000\\U00100001"'
    assert yaml_value(tmp_path, written, encoding=encoding) == "\u2028\U00100000\U00100001"
