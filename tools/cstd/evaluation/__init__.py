"""Measurements of quality and safety."""
