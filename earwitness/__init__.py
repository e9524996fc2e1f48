"""Earwitness trains audio models to answer from what they hear."""
