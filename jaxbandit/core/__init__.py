"""What an agent, an environment and a step are, and the checks on their fields."""
