"""The `toolbridge` command: `main` lists the `commands`, and the larger ones have a package each."""
