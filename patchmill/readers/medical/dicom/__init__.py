"""DICOM, through pydicom: series of slices, enhanced files, SEG and RTSTRUCT."""
