"""Config entries for the rig server, and what it has received."""

import json
import sys
from pathlib import Path

SCRIPT = str(Path(__file__).with_name("rig_server.py"))


class Rig:
    def __init__(self, folder, name="rig", *flags, tools=None, **settings):
        self._log = Path(folder) / f"{name}.log"
        self.forget()
        arguments = ["-S", SCRIPT, "--log", str(self._log), *flags]
        if tools is not None:
            listing = Path(folder) / f"{name}.tools.json"
            listing.write_text(json.dumps(tools))
            arguments += ["--tools", str(listing)]
        self.entry = {"command": sys.executable, "args": arguments} | settings

    def forget(self):
        self._log.write_text("")

    def received(self, method):
        messages = (
            json.loads(line) for line in self._log.read_text().splitlines(keepends=True) if "\n" in line
        )
        return [message.get("params", {}) for message in messages if message.get("method") == method]

    def ran(self, name=None):
        """The name of each call so far, or the arguments of each call to `name`."""
        calls = self.received("tools/call")
        return (
            [each["arguments"] for each in calls if each["name"] == name]
            if name
            else [each["name"] for each in calls]
        )
