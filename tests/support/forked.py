"""Runs the command in a fork of a process that has done its imports, which are most of what `connect` costs."""

import multiprocessing
import os
import tempfile
from subprocess import CompletedProcess

from toolbridge_server.cli.main import command_line

_FORKS = multiprocessing.get_context("forkserver")
# A fork also imports the main module, which is pytest's.
_FORKS.set_forkserver_preload(
    [
        "pytest",
        "mcp",
        "toolbridge.servers.pool",
        "toolbridge_server.cli.main",
        "toolbridge_server.cli.commands.connect",
    ]
)


def run_forked(arguments, folder, environment):
    """Both streams come back as `stderr`."""
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as output:
        process = _FORKS.Process(target=_main, args=(arguments, folder, environment, output.name))
        process.start()
        process.join(90)
        process.kill()
        return CompletedProcess(arguments, process.exitcode, "", output.read())


def _main(arguments, folder, environment, output):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    command_line()(arguments)
