"""The `toolbridge` command. `main` lists the subcommands: `chat`, `doctor`, `eval`, and the smaller `commands`."""
