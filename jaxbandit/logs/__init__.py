"""Logged decisions, and what other policies would have earned on them."""
