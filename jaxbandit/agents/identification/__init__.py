"""Agents whose aim is to name the best arm, whatever they earn on the way."""
