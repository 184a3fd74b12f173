"""Measures selection on labelled requests: what it finds, and what whole conversations are billed."""
