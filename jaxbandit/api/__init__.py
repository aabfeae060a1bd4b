"""The functions that run a study, and the checks on their arguments."""
