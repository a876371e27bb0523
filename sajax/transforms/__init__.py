"""Chain members: steps, constraints, averages and intervals."""
