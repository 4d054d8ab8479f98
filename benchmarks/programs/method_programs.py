"""Five search programs, as Debian 12 packages them: ncbi-blast+, mmseqs2, diamond-aligner, hmmer and fasta3."""

import pytest_foldbench as foldbench
from pytest_foldbench import programs

blastp = foldbench.method(lambda: programs.blastp(), name="blastp")
mmseqs = foldbench.method(lambda: programs.mmseqs(), name="mmseqs")
diamond = foldbench.method(lambda: programs.diamond(), name="diamond")
phmmer = foldbench.method(lambda: programs.phmmer(), name="phmmer")
ssearch = foldbench.method(lambda: programs.ssearch(), name="ssearch")
