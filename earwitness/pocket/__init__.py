"""The pocket model: MOSS-Audio at under a million parameters, trained from nothing on a CPU."""
