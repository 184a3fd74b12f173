"""Pieces of the scripts that tests send."""

from support.model import call


def script(code, tool="run_script", **options):
    return call(tool, {"code": code}, **options)


def returning(text=None, server="rig", **fields):
    """An expression in which the rig gives this result."""
    content = [] if text is None else [{"type": "text", "text": text}]
    return f"{server}__reply(result={ {'content': content} | fields!r})"
