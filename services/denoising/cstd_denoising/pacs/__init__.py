"""Push and pull over DICOMweb."""
