"""Agents that keep a posterior over each arm's mean."""
