"""Runs the networks on slices: batches, devices and worker threads."""
