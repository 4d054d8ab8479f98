"""Files, child processes and the terminal: all input and output below the entry points."""
