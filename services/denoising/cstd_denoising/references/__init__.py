"""Which other images help a slice: the library, a guide, a prior exam."""
