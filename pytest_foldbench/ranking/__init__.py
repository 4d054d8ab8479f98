"""From blocks of scores to per-query measures: arrays in, arrays out.

Terms used throughout this package:

- A domain's *index* is its position in the library. Indices past the library's end are *external* targets.
- The *distance* of a pair is the first group that it shares: 0 family, 1 superfamily, 2 fold, 3 related folds.
- A query's *neighbours* are the targets that aren't wrong: its relatives, and those that the protocol leaves out.
- A *cell* is an index into a block's flattened scores. Higher scores are better, and -inf is an unreported pair.
"""
