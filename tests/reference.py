"""The measures of docs/measures.md as literal, slow definitions. Shares no code with the package."""

import math
from fractions import Fraction
from statistics import mean
from typing import NamedTuple

# For each protocol, the role of a target that shares with the query: nothing, its fold, its superfamily, its family.
# "r" is a relative, "w" a wrong target, and "-" is left out.
ROLES = {
    "fold": "wrrr",
    "superfamily": "w-rr",
    "family": "w--r",
    "remote-fold": "wr--",
    "remote-superfamily": "w-r-",
    "strict-superfamily": "wwrr",
    "lindahl-family": "wwwr",
    "lindahl-superfamily": "wwr-",
    "foldseek": "wrrr",
    "reseek": "wwrr",
}
EVALUE_COUNTS = [
    ("found_e0.001", "r", 0.001),
    ("wrong_e0.001", "w", 0.001),
    ("wrong_e0.1", "w", 0.1),
    ("wrong_e1", "w", 1),
]


class PooledPairs(NamedTuple):
    relative_scores: list
    wrong_scores: list
    query_count: int


def get_fold(label):
    return ".".join(label.split(".")[:2])


def count_shared_prefixes(label, other_label, depths):
    return sum(label.split(".")[:depth] == other_label.split(".")[:depth] for depth in depths)


def compute_z_score(score, scores):
    if not scores or not all(-math.inf < s < math.inf for s in scores):
        return None
    scores = list(map(Fraction, scores))
    average = sum(scores) / len(scores)
    variance = sum((s - average) ** 2 for s in scores) / len(scores)
    offset = Fraction(score) - average
    return math.copysign(math.sqrt(offset**2 / variance), offset) if variance else None


def compute_auc(relative_score, wrong_scores):
    return mean((relative_score > s) + (relative_score == s) / 2 for s in wrong_scores) if wrong_scores else 0.5


def compute_metrics_and_records(labels, scores, *args, **options):
    """Return the metrics, and a record for each query. The arguments are those of `compute_measures`."""
    return compute_measures(labels, scores, *args, **options)[:2]


def compute_measures(
    labels, scores, protocol="fold", queries=None, targets=None, related=(), evalues=None, lengths=None
):
    """Return the metrics, a record for each query, and the `PooledPairs`.

    `labels` maps ids to SCOP labels, and `lengths` to numbers of residues. `scores` maps (query, target) to a number,
    higher being better, and `evalues` to an E-value. `related` are groups of related folds.
    """
    queries, targets = list(queries or labels), list(targets or labels)
    records, pooled_relatives, pooled_wrong = {}, [], []
    for query in queries:
        score = {target: scores.get((query, target), -math.inf) for target in targets}
        shared = {t: count_shared_prefixes(labels[query], labels[t], (2, 3, 4)) for t in targets if t != query}
        role = {target: ROLES[protocol][level_count] for target, level_count in shared.items()}
        for target in role:
            folds = {get_fold(labels[query]), get_fold(labels[target])}
            if not shared[target] and any(folds <= set(group) for group in related):
                role[target] = "-"
        is_recognisable = "r" in role.values() and (protocol != "foldseek" or {1, 2, 3} <= set(shared.values()))
        if is_recognisable or protocol == "reseek":
            pooled_relatives += [score[target] for target in role if role[target] == "r"]
            pooled_wrong += [score[target] for target in role if role[target] == "w"]
        if not is_recognisable:
            continue
        record = records[query] = measure_query(score, role, shared, lengths)
        if "-" not in ROLES[protocol] and not related:
            depth = {target: count_shared_prefixes(labels[query], labels[target], (1, 2, 3, 4)) for target in role}
            top_hit = record["top_hit"]
            record["top_levels"] = min(depth[t] for t in role if score[t] == score[top_hit]) if top_hit else 0
            record["best_levels"] = max(depth.values())
        for name, counted_role, max_evalue in EVALUE_COUNTS if evalues else ():
            pairs = [(query, target) for target in role if role[target] == counted_role]
            record[name.replace(".", "_")] = sum(evalues.get(pair, math.inf) <= max_evalue for pair in pairs)
    pooled = PooledPairs(pooled_relatives, pooled_wrong, len(queries if protocol == "reseek" else records))
    return summarize_records(records, labels, protocol, pooled), records, pooled


def measure_query(score, role, shared, lengths):
    """Return one query's record. The arguments are mappings by target; only `score` includes the query itself."""
    relatives, wrong = ([target for target in role if role[target] == kind] for kind in "rw")
    wrong_scores = sorted((score[target] for target in wrong), reverse=True)
    reported = [r for r in relatives if score[r] > -math.inf]
    ranked = sorted(relatives + wrong, key=lambda target: (-score[target], role[target] == "r", target))
    ranks = [mean(rank for rank, other in enumerate(ranked, 1) if score[other] == score[r]) for r in relatives]
    found = [r for r in relatives if score[r] > wrong_scores[0]]
    best_score = max(score[r] for r in relatives)
    top_hit = ranked[0] if score[ranked[0]] > -math.inf else None
    top_wrong = next((t for t in ranked if role[t] == "w" and score[t] > -math.inf), None)
    precisions = [
        sum(score[t] >= score[r] for t in relatives) / sum(score[t] >= score[r] for t in ranked) for r in reported
    ]
    record = {
        "relatives": len(relatives),
        "mean_rank": mean(ranks),
        "adjusted_rank": mean(ranks) / ((len(relatives) + 1) / 2),
        "top_correct": bool(found),
        "sensitivity": len(found) / len(relatives),
        "top_hit": top_hit,
        "top_wrong": top_wrong,
        "top_z": top_hit and compute_z_score(score[top_hit], list(score.values())),
        "top_z_without_self": top_hit and compute_z_score(score[top_hit], [score[t] for t in role]),
        "top5_correct": best_score > -math.inf and sum(s >= best_score for s in wrong_scores) < 5,
        "auc": mean(compute_auc(score[r], wrong_scores) for r in relatives),
        "roc5": mean(float(score[r] > s) for s in [*wrong_scores, *[-math.inf] * 5][:5] for r in relatives),
        "answered": any(score[target] > -math.inf for target in role),
        "hits_reported": sum(score[target] > -math.inf for target in role),
        "wrong_targets": len(wrong),
        "first_rank": 1 + sum(s >= best_score for s in wrong_scores) if reported else None,
        "reported": len(reported) / len(relatives),
        "average_precision": sum(precisions) / len(relatives),
        "relatives_at": [sum(shared[r] == n for r in relatives) for n in (3, 2, 1)],
        "found_at": [sum(shared[r] == n for r in found) for n in (3, 2, 1)],
        "outranked_at": [
            sum((s > score[r]) + (s == score[r]) / 2 for r in relatives if shared[r] == n for s in wrong_scores)
            for n in (3, 2, 1)
        ],
    }
    if lengths:
        length_bin = {target: math.floor(16 * math.log2(lengths[target])) for target in role}
        record["length_matched_auc"] = mean(
            compute_auc(score[r], [score[w] for w in wrong if length_bin[w] == length_bin[r]]) for r in relatives
        )
        record["top_wrong_length"] = lengths.get(top_wrong)
    return record


def summarize_records(records, labels, protocol, pooled):
    rows = list(records.values())
    folds = {get_fold(labels[query]) for query in records}
    has_z = any(row["top_z"] is not None for row in rows)
    confident = [row["top_correct"] for row in rows if row["top_z"] is not None and row["top_z"] > 3]
    means = ["adjusted_rank", "sensitivity", "auc", "average_precision", "reported", "roc5", "length_matched_auc"]
    metrics = {
        **{name: mean(row[name] for row in rows) for name in means if name in rows[0]},
        "top_hits": sum(row["top_correct"] for row in rows),
        "queries": len(rows),
        "top5_hits": sum(row["top5_correct"] for row in rows),
        "top10_hits": sum(row["first_rank"] is not None and row["first_rank"] <= 10 for row in rows),
        "reciprocal_rank": mean(1 / row["first_rank"] if row["first_rank"] else 0 for row in rows),
        "fold_balanced_adjusted_rank": mean(
            mean(row["adjusted_rank"] for query, row in records.items() if get_fold(labels[query]) == fold)
            for fold in folds
        ),
        "chance_adjusted_rank": mean((r["relatives"] + r["wrong_targets"] + 1) / (r["relatives"] + 1) for r in rows),
        "z_correct": confident.count(True) if has_z else None,
        "z_wrong": confident.count(False) if has_z else None,
        "unanswered": sum(not row["answered"] for row in rows),
    }
    for name, _, _ in EVALUE_COUNTS if "wrong_e1" in rows[0] else ():
        metrics[name] = sum(row[name.replace(".", "_")] for row in rows)
    if protocol == "foldseek":
        for index, (level, extra) in enumerate([("family", 0), ("superfamily", 1), ("fold", 1)]):
            metrics[f"sensitivity_{level}"] = mean(
                r["found_at"][index] / (r["relatives_at"][index] + extra) for r in rows
            )
    if protocol == "reseek":
        count = pooled.query_count
        descending = sorted(pooled.wrong_scores, reverse=True) + [-math.inf] * (10 * count + 1)
        for rate, k in [("0.1", count // 10), ("1", count), ("10", 10 * count)]:
            metrics[f"sepq_{rate}"] = mean(int(score > descending[k]) for score in pooled.relative_scores)
        metrics["sum3"] = 2 * metrics["sepq_0.1"] + 1.5 * metrics["sepq_1"] + metrics["sepq_10"]
    return metrics


def compute_curve_point(pooled, threshold):
    """Return the fraction of the relatives found, the wrong pairs per query, and the precision."""
    found_count = sum(score >= threshold for score in pooled.relative_scores)
    wrong_count = sum(score >= threshold for score in pooled.wrong_scores)
    precision = found_count / (found_count + wrong_count)
    return found_count / len(pooled.relative_scores), wrong_count / pooled.query_count, precision


def find_trusted_score(pooled):
    relatives, wrong, _ = pooled
    trusted = [r for r in relatives if sum(s >= r for s in relatives) >= 99 * sum(s >= r for s in wrong)]
    return min((r for r in trusted if r > -math.inf), default=None)
