"""Work on plain arrays, which knows nothing of files or networks."""
