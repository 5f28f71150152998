"""A site's acceptance test: repeated scans from its own scanner judge the service."""
