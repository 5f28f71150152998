"""Denoises folders and archives into a folder, and resumes where it stopped."""
