"""Finds an embedding model in a folder, in the local Hugging Face cache or on the hub."""

import atexit
import os
import platform
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from toolbridge.config.model import DEFAULT_MODEL, DEFAULT_MULTILINGUAL_MODEL
from toolbridge.core.json import digest
from toolbridge.selection.ranking.vectors import Encoder, OnProgress, VectorCache

_GRAPH = "model.onnx"
_WEIGHTS = "model.safetensors"
# The ranker's weights were tuned on these commits, and a push to the hub must not change what users run.
REVISIONS = {
    DEFAULT_MODEL: "751bff37182d3f1213fa05d7196b954e230abad9",
    DEFAULT_MULTILINGUAL_MODEL: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}

_Fetch = Callable[[str], Path]


class NoRuntime(ImportError):
    """No model can run on this machine."""


class _NoGraph(FileNotFoundError):
    """The model is there, but not in a form that can be run."""


def cache_folder() -> Path:
    return platformdirs.user_cache_path("toolbridge")


def open_vector_cache(on_progress: OnProgress = lambda _: None) -> VectorCache:
    return VectorCache(cache_folder() / "vectors.sqlite", on_progress)


def load_model(source: str, on_found: Callable[[], None] = lambda: None) -> Encoder:
    """`source` is a folder or a hub name. The network is used only for a model that is not on disk.

    `on_found` is called once the model's first file is at hand, well before the large ones are.
    """
    if find_spec("onnxruntime") is None:
        raise NoRuntime(
            "onnxruntime is not installed; it has no wheel for Intel Macs, or for macOS before 14"
        )
    folder = Path(source).expanduser()
    if folder.is_dir():
        return _load(lambda name: (folder / name).resolve(strict=True), on_found)
    if folder.is_absolute() or source.startswith("."):
        raise FileNotFoundError(f"there is no folder {folder}")
    try:
        return _load(_from_hub(source, download=False), on_found)
    except FileNotFoundError as error:
        from huggingface_hub import is_offline_mode

        if is_offline_mode():
            reason = error if isinstance(error, _NoGraph) else "it has not been downloaded"
            raise FileNotFoundError(f"{reason}, and HF_HUB_OFFLINE is set") from None
    try:
        return _load(_from_hub(source, download=True), on_found)
    except OSError as error:
        # The hub's own message blames the connection, whatever the cause.
        raise error.__cause__ or error from None


def _from_hub(repository: str, *, download: bool) -> _Fetch:
    # These are read on import.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from huggingface_hub import hf_hub_download

    revision = REVISIONS.get(repository)
    return lambda name: Path(
        hf_hub_download(repository, name, revision=revision, local_files_only=not download)
    )


def _graphs() -> list[str]:
    """The names that a model's ONNX file may have, the smallest and quickest on this processor first."""
    # Its signed weights overflow on x86 processors without VNNI. The AVX2 file is right everywhere.
    for_arm = ["onnx/model_qint8_arm64.onnx"] if platform.machine().lower() in ("arm64", "aarch64") else []
    return ["onnx/model_quantized.onnx", *for_arm, "onnx/model_quint8_avx2.onnx", "onnx/model.onnx", _GRAPH]


def _load(fetch: _Fetch, on_found: Callable[[], None]) -> Encoder:
    from huggingface_hub.errors import EntryNotFoundError

    config = fetch("config.json")
    on_found()
    tokenizer = fetch("tokenizer.json")
    for name in _graphs():
        with suppress(FileNotFoundError, EntryNotFoundError):
            return Encoder(fetch(name), tokenizer)
    # Asked first, so that weights which cannot be used are not downloaded.
    if not (find_spec("onnx") and find_spec("safetensors")):
        raise _NoGraph("it has no ONNX file (to convert its weights: pip install 'toolbridge[convert]')")
    with suppress(FileNotFoundError, EntryNotFoundError):
        return Encoder(_converted(fetch(_WEIGHTS), config), tokenizer)
    raise _NoGraph(f"it has none of {', '.join(_graphs())}, {_WEIGHTS}")


def _converted(weights: Path, config: Path) -> Path:
    status = weights.stat()
    folder = cache_folder() / "models" / digest(str(weights.resolve()), status.st_size, int(status.st_mtime))
    if (folder / _GRAPH).is_file():
        return folder / _GRAPH
    from toolbridge.selection.ranking.conversion import convert

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
    except OSError:
        draft = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, draft, ignore_errors=True)
    convert(weights, config, draft / _GRAPH)
    try:
        # An image is built by one user and run by another.
        for path in (draft, *draft.iterdir()):
            path.chmod(0o755 if path.is_dir() else 0o644)
        return draft.rename(folder) / _GRAPH
    except OSError:
        # The cache is read-only, or another process got there first.
        return draft / _GRAPH
