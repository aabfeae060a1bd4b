"""The result Dataset: building it, saving it, and the tables that read it."""
