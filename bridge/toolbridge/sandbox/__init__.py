"""Runs a model's Python with no files, network or environment: CPython in WebAssembly, in worker processes.

`pool` lends a `process` to each `run`. That process is `worker`, which loads what `component` built from `guest`
and `compiled` turned into native code. The two sides speak in `frames`.
"""

from toolbridge.sandbox.interface import Failure, Host, Limits, ScriptEnd, ScriptError
from toolbridge.sandbox.names import function_name
from toolbridge.sandbox.pool import Sandbox

__all__ = ["Failure", "Host", "Limits", "Sandbox", "ScriptEnd", "ScriptError", "function_name"]
