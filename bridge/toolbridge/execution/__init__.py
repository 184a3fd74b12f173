"""From a model's tool call to its result: checking, ordering, running and reporting."""
