"""Config entries for the unruly server, and what it has seen."""

import json
import sys
from pathlib import Path

from support.model import call


def unruly(*mode, **settings):
    script = str(Path(__file__).with_name("unruly_server.py"))
    return {"command": sys.executable, "args": ["-S", script, *mode]} | settings


def stats(bridge, server="wild"):
    (text,) = bridge.run(call(f"{server}__stats"))
    return {} if text.startswith("Error") else json.loads(text)
