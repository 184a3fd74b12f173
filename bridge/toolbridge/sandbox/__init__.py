"""Runs a model's Python with no files, network or environment: CPython in WebAssembly, in worker processes."""

from toolbridge.sandbox.interface import Failure, Host, Limits, ScriptEnd, ScriptError

__all__ = ["Failure", "Host", "Limits", "ScriptEnd", "ScriptError"]
