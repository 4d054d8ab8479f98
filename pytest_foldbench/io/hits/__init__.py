"""Hit tables: from files, data frames and tuples, through an explicit schema, to scores grouped by query."""
