"""Reading and writing the files of a library: FASTA, label tables, TOML specs and extras."""
