"""The data model: libraries, protocols, metrics and results. It uses no file, plugin manager or pytest."""
