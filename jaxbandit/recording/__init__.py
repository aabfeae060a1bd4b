"""What a study measures: the built-in recorders, users' metrics, and estimators."""
