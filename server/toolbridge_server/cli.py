"""The `toolbridge` command."""

import logging
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter, validators

app = App(
    name="toolbridge",
    help="Give a model the few MCP tools that a conversation needs.",
    version=lambda: version("toolbridge"),
    default_parameter=Parameter(negative=()),
)

ConfigOption = Annotated[
    Path | None,
    Parameter(help="The config file. Default: toolbridge.json or .toml here, then in your config folder."),
]


@app.command
def serve(
    *, config: ConfigOption = None, host: str = "127.0.0.1", port: int = 8765, verbose: bool = False
) -> int:
    """Run the sidecar.

    Parameters
    ----------
    host
        The address to listen on. Any beyond loopback needs TOOLBRIDGE_KEY or keys in the config.
    port
        The port to listen on. 0 takes any free one.
    verbose
        Log each tool call.
    """
    from toolbridge_server.commands.serve import serve
    from toolbridge_server.running import run_command

    return run_command(serve(config, host, port), logging.DEBUG if verbose else logging.INFO)


@app.command
def tools(
    query: str | None = None,
    /,
    *,
    config: ConfigOption = None,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 20,
    json: bool = False,
) -> int:
    """List the tools, or rank them for a request.

    Parameters
    ----------
    query
        A request, as a user would word it.
    limit
        How many ranked tools to show.
    json
        Print JSON.
    """
    from toolbridge_server.commands.tools import list_tools
    from toolbridge_server.running import run_command

    return run_command(list_tools(query, config, limit, as_json=json))


@app.command
def call(
    name: str,
    arguments: Annotated[str, Parameter(allow_leading_hyphen=True)] = "{}",
    /,
    *,
    config: ConfigOption = None,
    yes: bool = False,
) -> int:
    """Run one tool and print its result.

    Parameters
    ----------
    name
        The tool's public name, such as calc__evaluate.
    arguments
        A JSON object, or - to read one from standard input.
    yes
        Approve the call, if it needs approval.
    """
    from toolbridge_server.commands.call import call_tool
    from toolbridge_server.running import run_command

    return run_command(call_tool(name, arguments, config, yes=yes))


def main() -> None:
    app()
