"""The bridge between Orthanc, which speaks classic DICOM, and the service."""
