"""The data that ships with the package or is downloaded by name: libraries and reference results."""
