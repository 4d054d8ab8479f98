# The usual one-pass scorer: the share of each query's relatives that come before its first wrong hit.
# Q and T are the columns of the query and the target. Rows must be sorted best first.
NR == FNR { split($0, row, "\t"); split(row[2], part, "."); size[fold[row[1]] = part[1] "." part[2]]++; next }
$Q == $T { next }
fold[$Q] != fold[$T] { stopped[$Q] = 1; next }
!($Q in stopped) { found[$Q]++ }
END {
    for (query in fold) if (size[fold[query]] > 1) { queries++; total += found[query] / (size[fold[query]] - 1) }
    print total / queries
}
