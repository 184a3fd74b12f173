"""Loads the standard library while the component is built. Later there are no files to load it from."""

import contextlib
import importlib
import importlib.resources
import io
import mimetypes
import pkgutil
import sys
import zoneinfo
from typing import BinaryIO

# These act when they are imported, need a screen or a system, or are large and of no use to a script.
_LEFT_OUT = set(
    """__main__ __phello__ _aix_support _android_support _apple_support _ios_support _osx_support _pyrepl antigravity
    bdb cProfile compileall curses dbm doctest ensurepip ftplib idlelib imaplib modulefinder multiprocessing pdb
    poplib profile pstats pydoc pydoc_data rlcompleter smtplib test this tkinter trace turtle turtledemo venv
    webbrowser wsgiref xmlrpc zipapp""".split()
)


def load() -> None:
    for name in sorted(sys.stdlib_module_names):
        _import_whole(name)
    mimetypes.init(files=[])
    _load_time_zones()


def _import_whole(name: str) -> None:
    if _LEFT_OUT.isdisjoint(name.split(".")):
        # Some need a part of CPython that WebAssembly lacks.
        with contextlib.suppress(ImportError, AttributeError, LookupError):
            module = importlib.import_module(name)
            for inner in pkgutil.iter_modules(getattr(module, "__path__", [])):
                _import_whole(f"{name}.{inner.name}")


def _load_time_zones() -> None:
    data = importlib.resources.files("tzdata")
    zones = {key: (data / "zoneinfo" / key).read_bytes() for key in (data / "zones").read_text().split()}

    def open_zone(key: str) -> BinaryIO:
        if key not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")
        return io.BytesIO(zones[key])

    zoneinfo.reset_tzpath([])
    vars(zoneinfo._common)["load_tzdata"] = open_zone
    zoneinfo.available_timezones = lambda: set(zones)
