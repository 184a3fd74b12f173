"""The sidecar: a Starlette app over one engine."""
