"""The plain types and helpers that every other part shares. It imports no other part."""
