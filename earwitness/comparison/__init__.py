"""Runs and answer files side by side."""
