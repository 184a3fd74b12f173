import sqlite3
from contextlib import closing

import psycopg
import pytest

from tools.processes import stdio_server

DATA = """
create table orders (id integer primary key, status text not null, total integer check (total >= 0));
insert into orders values (1, 'new', 300), (2, 'new', 50), (3, 'shipped', 0);
create table notes (order_id integer references orders (id), note text);
create table million as
    with recursive n(i) as (select 1 union all select i + 1 from n where i < 1000000)
    select i, 'row number ' || i as label from n;
"""
TOOLS = """
max_rows = 5
timeout_s = 2

[tools.set_status]
description = "Set an order's status."
sql = "update orders set status = :status where id = :id"
parameters = { id = { type = "integer" }, status = { type = "string", enum = ["new", "shipped"] } }

[tools.add_note]
description = "Add a note."
sql = "insert into notes values (:id, :note) returning note"
destructive = false
parameters = { id = { type = "integer" }, note = { type = "string", required = false, maxLength = 50 } }

[tools.transfer]
description = "Move an amount between orders."
sql = '''
update orders set total = total + :amount where id = :to;  -- first; :not_a_parameter
update orders set total = total - :amount where id = :from;
select total from orders where id = :to;
'''
parameters.from = { type = "integer" }
parameters.to = { type = "integer" }
parameters.amount = { type = "integer", minimum = 1 }

[tools.find]
description = "Find orders, with optional filters."
sql = '''
select id, round(id * :rate, 2) from orders
where (:status is null or status = :status) and (:id IS NULL or id = :id) order by id
'''
parameters.status = { type = "string", required = false }
parameters.id = { type = "integer", required = false }
parameters.rate = { type = "number", default = 1.25 }

[tools.squares]
description = "Square a number."
sql = "select :n * :n as square, ':n 100%' as text"
parameters = { n = { type = "integer", default = 300, description = "The number." } }
"""


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def dialect(request):
    return request.param


@pytest.fixture(scope="module")
def folder(dialect, tmp_path_factory):
    return tmp_path_factory.mktemp(dialect)


@pytest.fixture(scope="module")
def sql(dialect, folder, request):
    if dialect == "sqlite":
        url = "sqlite:///my shop?.db"
        with closing(sqlite3.connect(folder / "my shop?.db")) as connection:
            connection.executescript(DATA)
    else:
        url = request.getfixturevalue("postgres_url")
        with psycopg.connect(url) as connection:
            connection.execute(DATA)
    # As Notepad saves it.
    (folder / "shop.toml").write_text(
        'database = "${SHOP_URL}"' + TOOLS, encoding="utf-8-sig", newline="\r\n"
    )
    with stdio_server("sql", folder / "shop.toml", env={"SHOP_URL": url}) as server:
        yield server


def rows(sql, query):
    return sql.data("query", sql=query)["rows"]


def test_statements_become_tools_with_true_annotations(sql):
    assert sql.effects() == {
        "set_status": "destructive",
        "add_note": "write",
        "transfer": "destructive",
        "find": "read",
        "squares": "read",
        "schema": "read",
        "query": "read",
    }
    assert sql.tools["set_status"].input_schema == {
        "type": "object",
        "properties": {"id": {"type": "integer"}, "status": {"type": "string", "enum": ["new", "shipped"]}},
        "required": ["id", "status"],
        "additionalProperties": False,
    }


def test_a_write_is_committed_and_counted(sql):
    assert sql.data("set_status", id=2, status="shipped") == {"rows_changed": 1}
    assert sql.data("set_status", id=99, status="shipped") == {"rows_changed": 0}
    assert sql.data("query", sql="select id, status from orders where id = 2;") == {
        "columns": ["id", "status"],
        "rows": [[2, "shipped"]],
    }


def test_values_are_bound(sql):
    note = "'); drop table notes; -- :id %s"
    assert sql.data("add_note", id=1, note=note) == {"columns": ["note"], "rows": [[note]], "rows_changed": 1}
    assert sql.data("add_note", id=1)["rows"] == [[None]]
    assert sql.data("squares")["rows"] == [[90_000, ":n 100%"]]


def test_optional_filters_and_fractions_need_no_cast(sql):
    def find(**filters):
        return [(order, float(amount)) for order, amount in sql.data("find", **filters)["rows"]]

    assert find() == [(1, 1.25), (2, 2.5), (3, 3.75)]
    assert find(status="new", id=1) == [(1, 1.25)]
    assert find(status="lost") == []


def test_bad_arguments_name_the_parameter(sql):
    assert "status: Input should be 'new' or 'shipped'" in sql.error("set_status", id=1, status="lost")
    assert "from: Field required" in sql.error("transfer", to=1, amount=1)
    assert "note: String should have at most 50" in sql.error("add_note", id=1, note="x" * 51)
    assert "foreign key" in sql.error("add_note", id=99).lower()


def test_a_call_is_one_transaction(sql):
    moved = sql.data("transfer", **{"from": 1, "to": 3, "amount": 100})
    assert moved == {"columns": ["total"], "rows": [[100]], "rows_changed": 2}
    assert "check" in sql.error("transfer", **{"from": 1, "to": 3, "amount": 999}).lower()
    assert rows(sql, "select total from orders order by id") == [[200], [50], [100]]


def test_schema(sql):
    assert all(f"CREATE TABLE {table}" in sql.text("schema") for table in ("orders", "notes", "million"))
    notes = sql.text("schema", table="Notes").lower()
    assert "references orders" in notes
    assert "million" not in notes
    assert "The tables are: million, notes, orders" in sql.error("schema", table="order")


@pytest.mark.parametrize(
    "statement",
    [
        "delete from orders",
        "drop table million",
        "create temp table t (a integer)",
        "select 1; delete from orders",
        "commit; delete from orders",
        "with gone as (delete from orders returning id) select * from gone",
        "with one as (select 1) update orders set total = 0",
        "select * into copied from orders",
        "explain analyze delete from orders",
        "pragma query_only = off",
        "pragma foreign_keys = off",
        "attach '{folder}/leak' as other",
        "vacuum into '{folder}/leak'",
        "copy orders to stdout",
        "set transaction read write",
        "do $$ begin delete from orders; end $$",
        # Comments nest in PostgreSQL, so only the server sees that this is several statements.
        "select 1 /* /* */ ' */; commit; delete from orders; -- ' from absent",
    ],
)
def test_query_cannot_write(sql, folder, statement):
    before = rows(sql, "select * from orders order by id")
    assert sql.error("query", sql=statement.format(folder=folder))
    assert rows(sql, "select * from orders order by id") == before
    assert not (folder / "leak").exists()


def test_query_errors_say_what_to_do(sql):
    assert "can only read" in sql.error("query", sql="delete from orders")
    assert "colour" in sql.error("query", sql="select colour from orders")
    assert "exactly one" in sql.error("query", sql="-- nothing")
    assert "in place of :id" in sql.error("query", sql="select :id")


def test_query_explains_and_names_the_columns_of_no_rows(sql):
    assert rows(sql, "explain select * from orders")
    assert sql.data("query", sql="select id from orders where id < 0") == {"columns": ["id"], "rows": []}


def test_an_endless_query_is_stopped(sql):
    endless = "with recursive n(i) as (select 1 union all select 1 from n) select count(*) from n"
    assert "time limit of 2 s" in sql.error("query", sql=endless)


def test_a_million_rows_are_served_in_bounded_memory(sql):
    at_rest = sql.peak_megabytes()
    result = sql.data("query", sql="select * from million")
    assert len(result["rows"]) == 5
    assert result["truncated"].startswith("Only the first 5 rows")
    assert rows(sql, "select count(*) from million") == [[1_000_000]]
    assert sql.peak_megabytes() < at_rest + 20


def test_unusual_values_become_plain_json(sql, dialect):
    if dialect == "sqlite":
        assert rows(sql, "pragma user_version") == [[0]]
        query = "select x'00ff', zeroblob(99), 1e999, cast(x'e9' as text), hex(zeroblob(6000))"
        expected = ["0x00ff", "[99 bytes]", "inf", "\ufffd"]
    else:
        query = """select 1.10, date '2027-01-02', array[1, 2], '{"a": 0.10}'::jsonb,
            interval '1 month', 'infinity'::timestamp, 0::numeric(9, 8), repeat('0', 12000)"""
        expected = ["1.10", "2027-01-02", "[1,2]", '{"a": 0.10}', "1 mon", "infinity", "0.00000000"]
    assert rows(sql, query) == [[*expected, "0" * 10_000 + "… [cut from 12000 characters]"]]


def test_postgres_refuses_a_function_that_writes_unless_the_entry_says_so(postgres_url, tmp_path):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("create sequence tickets")
    entry = "description = 'Take a ticket.', sql = \"select nextval('tickets')\""
    (tmp_path / "a.toml").write_text(
        f'database = "{postgres_url}"\nquery = false\n'
        f"tools.unmarked = {{ {entry} }}\ntools.marked = {{ {entry}, writes = true }}"
    )
    with stdio_server("sql", tmp_path / "a.toml") as sql:
        assert sql.effects() == {"unmarked": "read", "marked": "destructive"}
        assert "can only read" in sql.error("unmarked")
        assert sql.data("marked")["rows"] == [[1]]


def test_a_database_file_is_served_as_it_is_with_large_integers_exact(tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db")) as database:
        database.executescript(
            "create table t (id); insert into t values (9007199254740991), (-9007199254740993)"
        )
    with stdio_server("sql", tmp_path / "app.db") as server:
        assert server.effects() == {"schema": "read", "query": "read"}
        assert server.data("query", sql="select id from t")["rows"] == [
            [9007199254740991],
            ["-9007199254740993"],
        ]
