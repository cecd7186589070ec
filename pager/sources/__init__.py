"""Sources: the seam through which all rows are read, and each kind of source."""
