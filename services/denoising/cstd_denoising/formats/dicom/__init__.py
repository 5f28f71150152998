"""DICOM: reading, the rules for passing over, and the derived image."""
