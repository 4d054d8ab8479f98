"""Faults and harmless changes that apply to any method, as functions from one matrix of scores to another.

A matrix has a row for each query and a column for each target, in library order. A pair that the method doesn't
report is -inf. Each change draws its queries or targets once, so it affects the same ones in every repeat of a method.
"""

from functools import partial
from itertools import pairwise

import numpy as np

COUNTS = (5, 10, 15, 20, 30)
CAPS = (2, 5, 10, 20, 50, 100, 300)
# Each size of noise, with its family and its number of draws. Heavy noise makes a method random, and calls for repeats.
HEAVY_NOISE = "heavy noise"
NOISE_LEVELS = [(1e-4, "new noise", 10), (1e-3, "new noise", 10), (1e-2, HEAVY_NOISE, 5), (0.05, HEAVY_NOISE, 5)]


def generate_faults(library, baseline, random):
    """Yield (family, name, function)."""
    index_by_id = {id: index for index, id in enumerate(library.ids)}
    queries = np.array([index_by_id[id] for id in baseline.columns["id"]])
    is_relative = library.folds[:, None] == library.folds

    def draw_queries(count, population=queries):
        return random.choice(population, count, replace=False)

    draw_targets = partial(draw_queries, population=np.arange(len(library)))
    promote = partial(promote_wrong_hits, is_relative=is_relative)

    def bind_seed(change, *args):
        seed = random.integers(2**32)
        return lambda scores: change(scores, *args, np.random.default_rng(seed))

    for count in COUNTS:
        for _ in range(2):
            yield "queries corrupted", f"{count} shuffled", bind_seed(shuffle_rows, draw_queries(count))
            yield ("targets corrupted", f"{count} shuffled", bind_seed(shuffle_columns, draw_targets(count)))
        yield "queries corrupted", f"{count} lost", partial(drop_scores, where=draw_queries(count))
        yield ("targets corrupted", f"{count} lost", partial(drop_scores, where=np.s_[:, draw_targets(count)]))
        yield ("a wrong hit on top", f"of {count}", partial(promote, rows=draw_queries(count)))
        yield ("one target on top", f"of {count}", bind_seed(promote_one_target, draw_queries(count), is_relative))
    for _ in range(4):
        yield "1% of pairs lost", "at random", partial(drop_scores, where=random.random(is_relative.shape, "f4") < 0.01)
    classes = np.array([label[0] for label in library.labels])
    for name in sorted(set(classes[queries])):
        yield "one class noisy", name, bind_seed(add_noise, np.flatnonzero(classes == name), 0.5)
    multiples_of_64 = np.flatnonzero(library.lengths % 64 == 0)
    yield "lengths of 64n", "queries shuffled", bind_seed(shuffle_rows, multiples_of_64)
    yield "lengths of 64n", "targets shuffled", bind_seed(shuffle_columns, multiples_of_64)
    yield "lengths of 64n", "queries lost", partial(drop_scores, where=multiples_of_64)
    yield "lengths of 64n", "targets lost", partial(drop_scores, where=np.s_[:, multiples_of_64])
    for cap in CAPS:
        yield "a cap on hits", str(cap), partial(cap_hits, cap=cap)
    for count in COUNTS:
        yield ("a gain hides a loss", f"of {count}", bind_seed(mask_loss_with_gain, draw_queries(count), is_relative))
    is_right = np.all([run.columns["top_correct"] for run in baseline.runs], axis=0)
    for _ in range(2):
        yield ("ten top hits lost", "to a wrong target", partial(promote, rows=draw_queries(10, queries[is_right])))


def generate_harmless_changes(random):
    """Yield (family, name, the function for the baseline, the function for the new run)."""
    for digits in (4, 5, 6):
        yield "rounding", f"to {digits} digits", keep_scores, partial(round_scores, digits=digits)
    yield "float16", "scores", keep_scores, lambda scores: scores.astype("f2")
    for _ in range(2):
        factor, shift = 10 ** random.uniform(-2, 2), random.normal()
        yield "rescaling", "linear", keep_scores, lambda scores, a=factor, b=shift: (a * (scores + b)).astype("f4")
    yield "rescaling", "for each query", keep_scores, lambda scores: scores / compute_row_sds(scores).clip(1e-3)
    yield "rescaling", "cube root", keep_scores, np.cbrt
    for size, family, draws in NOISE_LEVELS:
        # Each draw is the baseline of the next, which halves the work.
        drawn = [
            partial(add_noise, rows=np.s_[:], size=size, random=seed) for seed in random.integers(2**32, size=draws + 1)
        ]
        for before, now in pairwise(drawn):
            yield family, f"of {size} SD", before, now


def keep_scores(scores):
    return scores


def compute_row_sds(scores):
    """Return the SD of each query's reported scores, without its self-hit, with shape (queries, 1)."""
    counted = np.isfinite(scores) & ~np.eye(len(scores), dtype=bool)
    sizes = counted.sum(axis=1, keepdims=True).clip(1).astype("f4")
    means = np.where(counted, scores, 0).sum(axis=1, keepdims=True) / sizes
    return np.sqrt((np.where(counted, scores - means, 0) ** 2).sum(axis=1, keepdims=True) / sizes)


def shuffle_rows(scores, rows, random):
    changed = scores.copy()
    changed[rows] = random.permuted(scores[rows], axis=1)
    return changed


def shuffle_columns(scores, columns, random):
    """Each keeps its score against itself, which would otherwise land on top of some query's list."""
    changed = scores.copy()
    for column in columns:
        others = np.delete(np.arange(len(scores)), column)
        changed[others, column] = random.permutation(scores[others, column])
    return changed


def drop_scores(scores, where):
    changed = scores.copy()
    changed[where] = -np.inf
    return changed


def promote_wrong_hits(scores, rows, is_relative):
    """Give each row's best wrong target the highest score."""
    changed = scores.copy()
    for row in rows:
        wrong = np.flatnonzero(~is_relative[row])
        changed[row, wrong[scores[row, wrong].argmax()]] = scores.max() + 1
    return changed


def promote_one_target(scores, rows, is_relative, random):
    """Give one target, which is wrong for all of `rows`, the highest score."""
    changed = scores.copy()
    changed[rows, random.choice(np.flatnonzero(~is_relative[rows].any(axis=0)))] = scores.max() + 1
    return changed


def add_noise(scores, rows, size, random):
    changed = scores.copy()
    changed[rows] += (
        size * compute_row_sds(scores)[rows] * np.random.default_rng(random).standard_normal(scores[rows].shape, "f4")
    )
    return changed


def cap_hits(scores, cap):
    """As in a search program, the hit to the query itself takes one of the `cap` hits."""
    kept = np.argpartition(-scores, cap, axis=1)[:, :cap]
    changed = np.full_like(scores, -np.inf)
    np.put_along_axis(changed, kept, np.take_along_axis(scores, kept, axis=1), axis=1)
    return changed


def mask_loss_with_gain(scores, rows, is_relative, random):
    """All relatives gain a tenth of an SD, and a few queries are shuffled."""
    return shuffle_rows(scores + 0.1 * compute_row_sds(scores) * is_relative, rows, random)


def round_scores(scores, digits):
    """Round to `digits` significant digits, as in a printed table."""
    sizes = np.abs(scores, where=np.isfinite(scores), out=np.ones(scores.shape)).clip(1e-30)
    scale = 10 ** (digits - 1 - np.floor(np.log10(sizes)))
    return np.round(scores * scale) / scale
