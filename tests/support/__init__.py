"""What the tests and benchmarks share: a scripted model, MCP servers that misbehave on request, and a launcher."""
