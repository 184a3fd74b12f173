"""Clients resend only what they saw. This remembers the rest of each turn, and puts it back."""
