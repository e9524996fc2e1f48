"""The three sweeps, each a search space and a way to score a point of it, and what they share."""
