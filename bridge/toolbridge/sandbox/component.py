"""Finds or builds the component: CPython and `guest/` in one WebAssembly file.

The wheel's build hook loads this file by its path, so it imports nothing of the bridge.
"""

import hashlib
import importlib.resources
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HERE = Path(__file__).parent
SUFFIX = ".wasm.zst"
"""It is read only once on a machine, so it is kept compressed, at a quarter of its size."""
_PACKING: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 19,
    zstd.CompressionParameter.window_log: 26,
}


class BuildError(Exception):
    """componentize-py failed. The message is what it said."""


def file_name() -> str:
    """It changes with the guest's source, so a stale component is never found."""
    sources = [source for kind in ("py", "wat", "wit") for source in sorted(HERE.glob(f"guest/*.{kind}"))]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    return f"guest-{digest.hexdigest()[:16]}{SUFFIX}"


def can_build() -> bool:
    return importlib.util.find_spec("componentize_py") is not None


def read(built: Path) -> bytes:
    return zstd.decompress(built.read_bytes())


def build(target: Path) -> None:
    from wasmtime import wat2wasm

    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".building-") as scratch:
        app = Path(scratch, "app")
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(HERE / "guest", app / "guest", ignore=caches)
        shutil.copytree(str(importlib.resources.files("tzdata")), app / "tzdata", ignore=caches)
        (app / "app.py").write_text("from guest.runner import WitWorld\n")
        hash_seed = wat2wasm((HERE / "guest/hash_seed.wat").read_text())
        (app / "hash_seed.cpython-314-wasm32-wasi.so").write_bytes(hash_seed)
        # componentize-py links in every native library that it finds in the active environment.
        Path(scratch, "lib", "site-packages").mkdir(parents=True)
        program = [sys.executable, "-c", "import componentize_py; componentize_py.script()"]
        done = subprocess.run(
            [*program, *"-d app/guest/world.wit -w sandbox componentize -p app app -o built.wasm".split()],
            cwd=scratch,
            env=os.environ | {"VIRTUAL_ENV": scratch},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise BuildError(done.stderr.partition("Stack backtrace")[0].strip()[-2000:])
        packed = Path(scratch, target.name)
        packed.write_bytes(zstd.compress(Path(scratch, "built.wasm").read_bytes(), options=_PACKING))
        packed.replace(target)
