"""The run folder, and what jobs keep in it."""
