"""Search spaces for Ray Tune, each with its objective."""
