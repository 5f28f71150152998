"""The denoising service."""
