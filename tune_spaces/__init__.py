"""The three sweeps, each a search space and its objective, and what they share."""
