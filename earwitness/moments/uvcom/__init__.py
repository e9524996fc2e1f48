"""UVCOM (Xiao and others, 2024), with the changes of the DCASE 2026 report on audio moment retrieval."""
