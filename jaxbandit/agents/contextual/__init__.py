"""Agents that see a context."""
