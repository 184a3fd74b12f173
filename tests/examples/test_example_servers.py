"""The tool servers of the examples, called directly."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from support.programs import postgres_server
from tools.processes import stdio_server

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(params=["sqlite", "postgres"])
def shop_environment(request, tmp_path):
    """Copies the shop to `tmp_path`, makes its database, and gives the variables that select it."""
    shutil.copytree(EXAMPLES / "shop", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db"))
    script = (tmp_path / "shop.sql").read_text()
    if request.param == "sqlite":
        with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
            connection.executescript(script)
        yield {}
    else:
        with postgres_server() as url:
            with psycopg.connect(url) as connection:
                connection.execute(script)
            yield {"SHOP_DATABASE": url}


def test_weather():
    with stdio_server("host", EXAMPLES / "weather" / "weather.py") as weather:
        assert weather.effects() == {"get_weather": "read"}
        assert weather.data("get_weather", city="Berlin") == {"temperature_c": 3, "sky": "overcast"}
        assert "Use one of: Berlin" in weather.error("get_weather", city="Берлин")


def test_shop(shop_environment, tmp_path):
    with stdio_server("sql", tmp_path / "shop.toml", env=shop_environment) as shop:
        assert shop.effects()["update_order_status"] == "destructive"
        assert shop.data("update_order_status", order_id=1042, new_status="shipped") == {"rows_changed": 1}
        assert shop.data("get_order", order_id=1042)["rows"] == [[1042, "Grace", "shipped"]]
