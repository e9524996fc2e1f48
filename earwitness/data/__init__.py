"""Audio, tables, storage and digests."""
