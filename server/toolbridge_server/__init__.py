"""The bridge's doors: HTTP and the command line."""
