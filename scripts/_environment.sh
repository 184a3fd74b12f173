# Sourced by the other scripts: `prepare` brings .venv up to date, and needs only Python.

root=$(cd "$(dirname "$0")/.." && pwd)
venv="$root/.venv"
pins="$root/requirements-dev.txt"
guest="$root/bridge/toolbridge/sandbox/guest"

# ONNX Runtime has no wheels for Python 3.15.
find_python() {
    for python in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11 python; do
        "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null && return
    done
    echo "toolbridge needs Python 3.11 to 3.14. Install one, or name it in PYTHON." >&2
    exit 1
}

# prepare NAME PIP-OPTION...: installs once, and again when the dependencies or the sandbox's guest change,
# or the checkout moves.
prepare() {
    stamp="$venv/prepared-$1"
    shift
    wanted=$({ echo "$root"; cat "$root/pyproject.toml" "$pins" "$guest"/*.*; } | cksum)
    [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
    echo "Installing into $venv. This takes a minute or two, once." >&2
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        find_python
        "$python" -m venv --clear "$venv"
    fi
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" --editable "$root" >&2
    echo "$wanted" >"$stamp"
}
