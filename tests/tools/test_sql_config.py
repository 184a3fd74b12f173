import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.programs import free_port
from toolbridge_tools import SetupError
from toolbridge_tools.sql import sql_tools
from toolbridge_tools.sql.statements import parse

TOOL = 'database = "sqlite:///a.db"\n[tools.t]\ndescription = "d"\n'
PARAMETER = TOOL + 'sql = "select :a"\nparameters.a = '


@pytest.mark.pure
@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("database = ", "not valid TOML"),
        ("", "database: Field required"),
        ('database = "mysql://localhost/shop"', "must look like sqlite:///shop.db"),
        ('database = "sqlite:///absent.db"', "absent.db does not exist"),
        ('database = "sqlite:///${UNSET_NAME:-shop.toml}"', "not a database"),
        ('database = "${UNSET_NAME}"', "UNSET_NAME is not set"),
        ('database = "sqlite:///a.db"\nmaxrows = 1', "maxrows: Extra inputs"),
        (TOOL + 'sql = "select :a"', "tools.t: sql uses :a, so add a to parameters"),
        (TOOL + "sql = \"select ':a'\"\nparameters.a.type = 'string'", "without quotes"),
        (TOOL + 'sql = "delete from a; commit; delete from b"', "one transaction already, so remove COMMIT"),
        (TOOL + 'sql = " ; "', "no statement"),
        (TOOL.replace(".t]", ".query]") + 'sql = "select 1"', "built-in tool"),
        (PARAMETER + '{ type = "int" }', "tools.t.parameters.a.type"),
        (PARAMETER + '{ type = "integer", enum = ["1"] }', "must be of type integer"),
        (PARAMETER + '{ type = "integer", minimum = 1, default = 0 }', "the default"),
        (PARAMETER + '{ type = "string", minimum = 1 }', "only for numbers"),
        (PARAMETER + '{ type = "string", pattern = "(" }', "pattern"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(tmp_path, toml, cause):
    (tmp_path / "shop.toml").write_text(toml)
    with pytest.raises(SetupError, match=r"shop\.toml") as refusal:
        sql_tools(tmp_path / "shop.toml")
    assert cause in str(refusal.value)


@pytest.mark.parametrize(("password", "cause"), [("hunter2", "connection"), ("hunter2%zz", "Percent-encode")])
def test_a_failed_connection_keeps_the_password_secret(tmp_path, password, cause):
    (tmp_path / "a.toml").write_text(
        f'database = "postgresql://shop:{password}@127.0.0.1:{free_port()}/shop"'
    )
    with pytest.raises(SetupError, match=cause) as refusal:
        sql_tools(tmp_path / "a.toml")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.pure
@pytest.mark.parametrize(
    ("sql", "writes"),
    [
        ("select 'delete', \"update\", updated_at -- insert", False),
        ("select replace(name, 'a', 'b') from t", False),
        ("(SELECT 1) union (select 2)", False),
        ("with gone as (DELETE from t returning *) select * from gone", True),
        ("with a as (select 1) replace into t select * from a", True),
        ("/* select */ call restock()", True),
    ],
)
def test_tells_reads_from_writes(sql, writes):
    assert [statement.writes for statement in parse(sql)] == [writes]


TRAPS = st.text(":a;? \\", max_size=6)
QUOTINGS = ["'{}'", "'{0}''{0}'", '"{}"', "/*{}*/", "--{}\n", "$${}$$", "$t$ $${} $t$", "E'\\'{} '"]
INERT = st.builds(str.format, st.sampled_from(QUOTINGS), TRAPS) | st.sampled_from(["x::a", "y[1:a]", "'\\'"])


@pytest.mark.pure
@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(INERT | st.sampled_from([":a", ":b", ":имя"]), max_size=10))
def test_only_real_placeholders_are_rewritten(parts):
    names = list(dict.fromkeys(part for part in parts if part.startswith(":")))
    (statement,) = parse(" ".join(["select", *parts]))
    assert statement.names == [name[1:] for name in names]
    rewritten = [f"${names.index(part) + 1}" if part in names else part for part in parts]
    assert statement.numbered("$") == " ".join(["select", *rewritten])
