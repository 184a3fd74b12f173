"""Describes a script's failure so that its author can mend it in one try."""

import difflib
import json
import keyword
import re
import traceback
from collections.abc import Iterable
from typing import Any

FILE = "<script>"

_LONGEST_MESSAGE = 2000
_NO_FILES = "A script has no files. Read and write them with a tool, and use io.StringIO where a file object is needed."
_NO_NETWORK = "A script has no network. Fetch with a tool, if there is one for it."
_NO_PROGRAMS = "A script cannot start programs. Use a tool, or do the work in Python."
_ONLY_STANDARD = "Only the standard library is here, and nothing can be installed."
_INSTEAD_OF = {
    "pandas polars pyarrow": "Use lists of dicts, with csv, collections, itertools and statistics.",
    "numpy scipy sklearn sympy": "Use lists, with math, statistics and fractions.",
    "requests httpx aiohttp urllib3 smtplib ftplib imaplib ssl": _NO_NETWORK,
    "dateutil pytz arrow pendulum": "Use datetime (fromisoformat, strptime), calendar and zoneinfo.",
    "bs4 lxml": "Use html.parser, xml.etree.ElementTree or re.",
    "yaml": "Write YAML with json.dumps, since JSON is valid YAML, and read it line by line.",
    "matplotlib seaborn plotly PIL": "Print the figures, or write SVG as text.",
    "tabulate rich prettytable jinja2 tqdm": "Format text with f-strings.",
    "pydantic attr attrs": "Use dataclasses or plain dicts.",
    "openpyxl xlsxwriter": "Write CSV with csv and io.StringIO.",
    "rapidfuzz fuzzywuzzy thefuzz Levenshtein": "Use difflib.",
    "multiprocessing": "Use asyncio.gather to run calls together.",
    "bz2 lzma": "Use gzip or zlib.",
}
_WAY_ROUND = {module: way for modules, way in _INSTEAD_OF.items() for module in modules.split()}
_MODULE_HINTS = {
    "subprocess": _NO_PROGRAMS,
    "socket": _NO_NETWORK,
    "urllib.request": _NO_NETWORK,
    "http.client": _NO_NETWORK,
    "asyncio.streams": _NO_NETWORK,
    "asyncio.subprocess": _NO_PROGRAMS,
}
_MESSAGE_HINTS = {
    r"string indices must be|'str' object has no attribute '(get|items|keys|values)'": (
        "That value is text. Parse a tool's JSON with json.loads, and loop over a dict with .items()."
    ),
    r"the JSON object must be str.* not (dict|list)": "That value is parsed already: drop json.loads.",
    r"'(coroutine|_GatheringFuture|Task)' object (is not|has no)|a coroutine is not JSON": "Await it first.",
    r"module 'os' has no attribute '(system|popen|fork|exec|spawn)": _NO_PROGRAMS,
    r"module 'datetime' has no attribute '(now|today|strptime|fromisoformat)'": (
        "That is the module. Write `from datetime import datetime`."
    ),
    r"EOF when reading a line": "Nobody can type into a script. Put the value in the code.",
}


def describe(error: BaseException, tools: Iterable[str]) -> dict[str, Any]:
    """The fields of a `ScriptError`, but for the line's text."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [(frame, line) for frame, line in frames if frame.f_code.co_filename == FILE]
    line: int | None = own[-1][1] if own else None
    if isinstance(error, MemoryError):
        return {"cause": "memory", "line": line}
    if isinstance(error, RecursionError):
        return {"cause": "recursion", "line": line}
    text = str(error)
    if isinstance(error, SyntaxError) and error.filename == FILE:
        line, text = error.lineno, error.msg
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in frames]
    hint = next((_MODULE_HINTS[name] for name in modules if name in _MODULE_HINTS), None)
    hint = hint or _hint(error, list(tools), modules)
    message = f"{type(error).__name__}: {text[:_LONGEST_MESSAGE]}".removesuffix(": ")
    return {"cause": "exception", "message": f"{message}\n{hint}" if hint else message, "line": line}


def _hint(error: BaseException, tools: list[str], modules: list[str]) -> str | None:
    match error:
        case ModuleNotFoundError(name=str(name)):
            way = _WAY_ROUND.get(name.partition(".")[0], "Tools are functions already, and need no import.")
            return f"{_ONLY_STANDARD} {way}"
        case NameError(name="read_resource" | "read_result" | "search_tools" as name):
            return f'Write call_tool("{name}", {{…}}).'
        case NameError(name=str(name)) if near := _near_tools(name, tools):
            return f"Did you mean {' or '.join(near)}?"
        case NameError(name=str(name)) if "__" in name:
            return "There is no such tool. Search for the one that you need."
        case NameError(name="datetime" | "date" | "timedelta" | "timezone" as name):
            return f"Write `from datetime import {name}`."
        case NameError() | AttributeError() if suggestion := _python_suggestion(error):
            return suggestion
        case KeyError() if modules[-1:] == ["os"]:
            return "A script has no environment variables. Tools have their credentials already."
        case json.JSONDecodeError():
            return f"The text begins {error.doc[:100]!r}."
        case SyntaxError(text=str(text)) if word := _keyword_argument(text):
            return f'`{word}` is a word of Python. Pass that argument as **{{"{word}": value}}.'
        case OSError(errno=int()):
            return _NO_FILES
    return next((hint for pattern, hint in _MESSAGE_HINTS.items() if re.search(pattern, str(error))), None)


def _near_tools(name: str, tools: list[str]) -> list[str]:
    parts = [tool for tool in tools if name in (tool.partition("__")[0], tool.partition("__")[2])]
    return parts[:3] or difflib.get_close_matches(name, tools, cutoff=0.75)


def _python_suggestion(error: BaseException) -> str | None:
    told = "".join(
        traceback.TracebackException.from_exception(error, lookup_lines=False).format_exception_only()
    )
    found = re.search(r"Did you .*", told)
    return found[0] if found else None


def _keyword_argument(text: str) -> str | None:
    return next(filter(keyword.iskeyword, re.findall(r"(?:^|[(,])\s*(\w+)\s*=(?!=)", text)), None)
