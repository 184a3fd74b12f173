"""Reads the dotenv file that a server's entry names."""

import io
import logging
from pathlib import Path

from dotenv.parser import parse_stream

from toolbridge.config.documents import read_text

log = logging.getLogger(__name__)


def read_env_file(path: Path) -> dict[str, str]:
    """The file's variables. A line that cannot be read is reported, and costs no other."""
    stream = io.StringIO(read_text(path), newline=None)
    text, start, values = stream.read(), 0, {}
    while start < len(text):
        stream.seek(start)
        for binding in parse_stream(stream):
            written = binding.original.string
            if binding.error:
                # An unclosed quote runs on to the next quote in the file, so only its first line is given up.
                start += len(written) - len(written.lstrip())
                line = text.count("\n", 0, start) + 1
                log.warning("%s: line %d is left out; write NAME=value, and close any quote", path, line)
                start = text.find("\n", start) + 1 or len(text)
                break
            start += len(written)
            if binding.key and binding.value is not None:
                values[binding.key] = binding.value
        else:
            break
    return values
