"""From files to arrays and cases. Readers know formats, and no data set."""
