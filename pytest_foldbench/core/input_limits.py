"""Sizes past which input is refused. docs/limits.md lists them for users."""

DOMAINS = 10_000_000
# Of a label file that labels a FASTA file or a base library, and so may list other domains too.
LABEL_ROWS = 30_000_000
SEQUENCE_LENGTH = 100_000
LINE_BYTES = 16 << 20
# Sizes after decompression.
SPEC_BYTES = 1 << 20
LIBRARY_FILE_BYTES = 4 << 30
HIT_TABLE_BYTES = 128 << 30
RESULT_FILE_BYTES = 4 << 30
ARCHIVE_BYTES = 32 << 30
HIT_ROWS = 1_000_000_000


def format_size(size: int) -> str:
    return f"{size >> 30} GiB" if size >> 30 else f"{size >> 20} MiB"
