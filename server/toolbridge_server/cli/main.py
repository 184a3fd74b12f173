"""The `toolbridge` command. Each subcommand's module is imported only when it runs, which keeps `--help` quick."""

from cyclopts import App, Parameter

_ABOUT = "Give a model the few MCP tools that a conversation needs."
_COMMANDS = {
    "serve": ("commands.serve", "Run the sidecar, the MCP endpoint and the console."),
    "stdio": ("commands.stdio", "Run the MCP endpoint on standard input and output."),
    "tools": ("commands.tools", "List the tools, or rank them for a request."),
    "call": ("commands.call", "Run one tool and print its result."),
    "run": ("commands.run", "Run a Python script that calls tools, as a model would."),
    "approve": ("commands.approve", "Approve or refuse the calls of an IDE that cannot ask you."),
    "review": ("commands.review", "Show the tools that have changed, and accept the changes."),
    "log": ("commands.log", "Print the calls that clients and commands have made."),
    "usage": ("commands.usage", "Add up requests, calls and tokens."),
    "forget": ("commands.forget", "Delete all that is stored of a user."),
    "servers": ("commands.servers", "Start the servers, and list their state and cost."),
    "add": ("commands.add", "Try a server, and add it to your config."),
    "remove": ("commands.remove", "Take a server out of your config."),
    "secret": ("commands.secret", "Keep a secret in the system's keyring."),
    "chat": ("chat", "Talk to a model that has the tools."),
    "doctor": ("doctor", "Check the config, the servers, the upstreams and the catalogue."),
    "import": ("commands.importing", "Copy the servers of your IDEs into your config."),
    "connect": ("commands.connect", "Point an IDE at the bridge."),
    "login": ("commands.login", "Sign in to a remote server."),
    "eval": ("eval", "Measure recall and billed tokens on your own labelled requests."),
    "completion": ("commands.completion", "Print the script with which a shell completes these commands."),
}


def command_line() -> App:
    app = App(
        name="toolbridge",
        help=_ABOUT,
        # Rendering Markdown would import a parser and a highlighter.
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=()),
    )
    for position, (name, (module, summary)) in enumerate(_COMMANDS.items()):
        app.command(f"toolbridge_server.cli.{module}:command", name=name, help=summary, sort_key=position)
    return app


def main() -> None:
    command_line()()


def _version() -> str:
    from importlib.metadata import version

    return version("toolbridge")
