"""Builds the sandbox's component into each wheel, and into the checkout for an editable install."""

import runpy
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ComponentHook(BuildHookInterface):
    """If the component cannot be built, toolbridge is installed without it and runs no scripts."""

    def initialize(self, version, build_data):
        package = Path("bridge/toolbridge/sandbox")
        folder = self.root / package
        component = runpy.run_path(str(folder / "component.py"))
        built = folder / component["file_name"]()
        for stale in set(folder.glob("guest-*.wasm*")) - {built}:
            stale.unlink()
        if not built.exists() and component["can_build"]():
            try:
                component["build"](built)
            except component["BuildError"] as error:
                self.app.display_warning(f"The sandbox could not be built, so scripts will not run: {error}")
        build_data["artifacts"].append(f"/{package.as_posix()}/{built.name}")
