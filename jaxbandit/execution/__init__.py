"""Runs compiled loops on threads, devices and executors, and keeps their progress."""
