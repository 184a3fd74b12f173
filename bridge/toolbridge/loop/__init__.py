"""The one loop that serves every door: ask the model, run its calls, and ask again."""
