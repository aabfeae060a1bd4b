"""How single operations run for a block of runs."""
