"""System programs that some tests need, each started on loopback for that test alone."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.sidecar import eventually


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def redis_server(port=None):
    """Gives the URL of an empty Redis."""
    program = require(shutil.which("redis-server") or shutil.which("valkey-server"), "redis-server")
    port = port or free_port()
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process,
    ):
        try:
            eventually(lambda: is_listening(port))
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def require(program, package):
    """Skip a test that needs a missing program, except in CI, where nothing may go untested."""
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{package} is not installed.")
    return program


@contextmanager
def postgres_server():
    """Gives the superuser's URL of a new cluster on loopback."""
    debian = max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    pg_ctl = require(shutil.which("pg_ctl") or debian, "postgresql")
    # PostgreSQL refuses to run as root, and nobody else may enter pytest's temporary folders.
    user = "nobody" if os.geteuid() == 0 else None
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def control(*arguments):
            subprocess.run([pg_ctl, "-sD", "data", *arguments], cwd=folder, user=user, check=True)

        control("init", "-o", "--auth=trust --username=postgres --encoding=UTF8 --locale=C --no-sync")
        control("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -c fsync=off")
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
        finally:
            control("stop", "-m", "immediate")
