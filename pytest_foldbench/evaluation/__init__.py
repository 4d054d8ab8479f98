"""Running a scorer over a library."""
