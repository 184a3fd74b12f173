import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.model import call
from support.sidecar import eventually
from tools.processes import COMMAND, stdio_server

SOURCE = '''
from __future__ import annotations

import functools, os, sys, threading
from dataclasses import dataclass
from typing import Literal

from neighbour import double
from toolbridge_tools import ToolError, destructive, read_only, writes

print("loading")
os.write(1, b"loading, as a C library would say it")
_meeting = threading.Barrier(2, timeout=30)

@dataclass
class Point:
    x: int
    y: int

@read_only
def scale(point: Point, by: Literal["two", "four"] = "two") -> Point:
    """Scale a point.

    Args:
        point: Where it is now.
    """
    print("scaling", end="")
    return Point(double(point.x), double(point.y))

@writes
async def letters(word: str) -> list[str]:
    """Spell a word."""
    return list(word)

@destructive
def fail(how: str) -> None:
    if how == "exit":
        sys.exit(3)
    raise ToolError("Try a city.") if how == "politely" else KeyError(how)

@functools.cache
def meet(name: str) -> str:
    _meeting.wait()
    return name

def untyped(a): ...
def variadic(*numbers: int) -> int: ...
def unserialisable(event: threading.Event) -> None: ...
def _private(a: int) -> int: ...

if __name__ == "__main__":
    raise RuntimeError("run as a script")
'''


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    (folder / "neighbour.py").write_text("def double(n: int) -> int:\n    return 2 * n\n")
    (folder / "my-tools.py").write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    return folder / "my-tools.py"


@pytest.fixture(scope="module")
def hosted(file):
    with stdio_server("host", file) as server:
        yield server


def test_public_typed_functions_of_the_file_are_the_tools(hosted):
    assert hosted.effects() == {"scale": "read", "letters": "write", "fail": "destructive", "meet": None}


def test_the_docstring_and_the_types_describe_a_tool(hosted):
    scale = hosted.tools["scale"]
    assert scale.description == "Scale a point."
    assert scale.input_schema["properties"]["point"]["description"] == "Where it is now."
    assert scale.input_schema["properties"]["by"]["enum"] == ["two", "four"]


def test_sync_and_async_functions_run(hosted):
    assert hosted.data("scale", point={"x": 1, "y": 2}) == {"x": 2, "y": 4}
    assert hosted.text("letters", word="да") == '["д","а"]'
    assert "point.y: Field required" in hosted.error("scale", point={"x": 1})


def test_a_blocking_function_does_not_hold_up_another_call(hosted):
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda name: hosted.text("meet", name=name), "ab")) == ["a", "b"]


def test_failures_reach_the_model_and_the_server_lives(hosted):
    assert hosted.error("fail", how="exit") == "SystemExit: 3"
    assert hosted.error("fail", how="badly") == "KeyError: 'badly'"
    assert hosted.error("fail", how="politely") == "Try a city."


def test_stdout_carries_nothing_but_the_protocol(file):
    client = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    messages = [
        {"id": 1, "method": "initialize", "params": client},
        {"method": "notifications/initialized"},
        {
            "id": 2,
            "method": "tools/call",
            "params": {"name": "scale", "arguments": {"point": {"x": 1, "y": 1}}},
        },
    ]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "host", file], text=True, **pipes) as process:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0"} | message), file=process.stdin, flush=True)
            if "id" in message:
                assert json.loads(process.stdout.readline())["id"] == message["id"]
        rest, stderr = process.communicate()
    assert rest == ""
    assert "scaling" in stderr
    assert "untyped is not a tool: its parameter a has no type hint" in stderr


def test_all_chooses_the_tools(file):
    chosen = file.with_name("chosen.py")
    chosen.write_text("from neighbour import double\n__all__ = ['double']\ndef main() -> None: ...\n")
    with stdio_server("host", chosen) as hosted:
        assert list(hosted.tools) == ["double"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "is not a Python file"),
        ("\nimport absent_package", 'a.py", line 2'),
        ("", "no public function"),
    ],
)
def test_a_file_that_cannot_be_served_is_explained(refused_start, tmp_path, source, cause):
    if source is not None:
        (tmp_path / "a.py").write_text(source)
    message = refused_start("host", tmp_path / "a.py")
    assert cause in message
    assert "toolbridge_tools" not in message


SCRIPT = """
import argparse, multiprocessing, sqlite3
from typing import TYPE_CHECKING, TypedDict

import numpy
from mcp.server.mcpserver import Image

if TYPE_CHECKING:
    from pandas import DataFrame

OPTIONS = argparse.ArgumentParser().parse_args()

class Item(TypedDict):
    price: int

class Basket(TypedDict):
    items: list[Item]

class Customer:
    def __init__(self):
        self.name, self._password = "Ada", "secret"

def total(basket: "Basket", times=1, log=None, _cache: dict = {}, **options) -> "DataFrame":
    return times * sum(item["price"] for item in basket["items"])

def report() -> dict:
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    rows = database.execute("select 1 as id").fetchall()
    return {"range": numpy.arange(2000), "mean": numpy.float32(1.5), "rows": rows, "customer": Customer()}

def chart() -> list:
    return ["Sales", Image(data=b"png", format="png")]

def cheapest() -> Item:
    return None

def square(n: int) -> int:
    return n * n

def squares(count: int) -> list[int]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map_async(square, range(count)).get(60)

def summarise(frame: "DataFrame") -> str: ...
"""


@pytest.fixture(scope="module")
def script(file):
    file.with_name("sales.py").write_text(SCRIPT)
    with stdio_server("host", file.with_name("sales.py")) as server:
        yield server


def test_a_function_is_offered_with_the_parameters_that_a_model_can_pass(script):
    parameters = script.tools["total"].input_schema["properties"]
    assert (list(parameters), parameters["times"]["type"]) == (["basket", "times"], "integer")
    assert script.text("total", basket={"items": [{"price": 2}, {"price": 3}]}, times=2) == "10"
    assert "summarise" not in script.tools


def test_results_arrive_whole_as_data(script):
    assert json.loads(script.text("report")) == {
        "range": list(range(2000)),
        "mean": 1.5,
        "rows": [{"id": 1}],
        "customer": {"name": "Ada"},
    }
    assert [part.type for part in script.call("chart").content] == ["text", "image"]
    assert script.error("cheapest").startswith("The tool ran, but")


def test_a_worker_process_finds_the_file(script):
    assert script.text("squares", count=3) == "[0,1,4]"


def test_bytes_and_pictures_come_back_as_what_they_are(tmp_path):
    (tmp_path / "art.py").write_text("""
import dataclasses, io, typing, PIL.Image
def picture() -> PIL.Image.Image: return PIL.Image.new("RGB", (2, 2))
def png() -> bytes:
    picture().save(file := io.BytesIO(), "png")
    return file.getvalue()
def both() -> list: return ["A chart", png()]
def words() -> bytes: return b"plain"
def other() -> bytes: return bytes(range(256))
@dataclasses.dataclass
class Report:
    chart: bytes
def report() -> Report: return Report(png())
def named() -> dict[str, typing.Any]: return {"charts": [png()]}
""")
    with stdio_server("host", tmp_path / "art.py") as server:
        kinds = {name: [part.type for part in server.call(name).content] for name in server.tools}
        assert server.data("report") == {"chart": "[attachment 1]"}
    assert kinds.pop("report") == kinds.pop("named") == ["text", "image"]
    assert list(kinds.values()) == [["image"], ["image"], ["text", "image"], ["text"], ["resource"]]


@pytest.mark.parametrize("revision", ["auto", "old"])
def test_a_saved_file_is_loaded_again_and_a_broken_one_is_not(start, tmp_path, revision):
    file = tmp_path / "live.py"
    file.write_text("def get_a() -> int: return 1")
    bridge = start(
        {"live": {"command": COMMAND[0], "args": [*COMMAND[1:], "host", str(file)], "revision": revision}}
    )
    file.write_text("def get_b() -> int: return 2")
    eventually(lambda: bridge.tool_names() == ["live__get_b"])
    file.write_text("def get_b( -> int")
    time.sleep(1)
    assert bridge.run(call("live__get_b")) == ["2"]
    file.write_text("def get_b() -> int: return 3")
    eventually(lambda: bridge.run(call("live__get_b")) == ["3"])


def test_a_hint_that_cannot_be_used_costs_only_its_function(tmp_path):
    (tmp_path / "hints.py").write_text("""
import typing, pydantic
def good(a: int) -> int: return a
def misspelt(a: "typing.Lisst[int]") -> int: return 1
def prose(a: "a list of ids") -> int: return 1
def look_ahead(a: typing.Annotated[str, pydantic.Field(pattern="(?=x)y")]) -> int: return 1
""")
    with stdio_server("host", tmp_path / "hints.py") as server:
        assert list(server.tools) == ["good"]
