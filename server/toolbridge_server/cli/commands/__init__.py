"""The commands that fit in one module. Each is imported only when it runs, which keeps `--help` quick."""
