"""The report as plain text, for a terminal of 100 columns."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from ..core.messages import escape_controls
from ..core.number_format import format_value
from ..evaluation.evaluator import Evaluator
from ..evaluation.listing import RankedHit
from ..gate.outcome import Outcome
from . import run_tables
from .report import Report, Section
from .table import TERMINAL_WIDTH, Table, truncate_text

# In a ranked list, more tied wrong targets than this share one row.
_MAX_LISTED_TIES = 100
_SUMMARY_LEGEND = "Lower is better: adj. rank of relatives. Higher: T (right top hits), sens. (recall before an error)"


def render_report(report: Report, per_query: bool) -> Iterator[str]:
    """Yield the failures and then the sections, as the command line prints them."""
    for outcome in report.failed:
        yield from [*render_failure(outcome), ""]
    for section in report.sections:
        yield escape_controls(f" foldbench: {section.title} ").center(TERMINAL_WIDTH, "=")
        yield from render_section(section, per_query)


def render_section(section: Section, per_query: bool) -> Iterator[str]:
    """Yield the lines of a section. If it passed the gate, the detail tables appear only with `per_query`."""
    is_gated = any(outcome.in_force for outcome in section.outcomes)
    has_loss = any(outcome.failures or outcome.is_worse for outcome in section.outcomes)
    # The published references of some protocols have values only in the detail tables.
    has_empty_rows = any("top_hits" not in reference.metrics for reference in section.references.values())
    is_brief = is_gated and not (has_loss or has_empty_rows or per_query)
    yield from _fit_summary(section, min_omitted_count=int(is_brief))
    if section.results:
        yield _SUMMARY_LEGEND
    for remark in run_tables.list_remarks(section, verbose=per_query):
        yield from wrap_text(remark)
    for outcome in section.outcomes:
        if not outcome.failures:
            yield from _format_commands(outcome, f"{escape_controls(outcome.method)} {outcome.status}. ")
    tables = [] if is_brief else run_tables.build_detail_tables(section)
    if per_query:
        for outcome in section.outcomes:
            # The failure message already has the first table.
            start = int(_has_diagnosis(outcome))
            diagnosis_tables = run_tables.build_diagnosis_tables(outcome, rows=5)[start:]
            tables += [replace(table, title=f"{outcome.method}: {table.title}") for table in diagnosis_tables]
        tables += [_build_query_table(outcome) for outcome in section.outcomes if outcome.result]
    for table in tables:
        yield ""
        yield from table.to_lines(wrap_names=True)


def _fit_summary(section: Section, min_omitted_count: int) -> list[str]:
    """Omit optional columns until the table fits the terminal. Long method names then get their own lines."""
    for count in range(min_omitted_count, len(run_tables.OPTIONAL_COLUMNS) + 1):
        lines = run_tables.build_summary_table(section, run_tables.OPTIONAL_COLUMNS[:count]).to_lines(wrap_names=True)
        if len(lines[1]) <= TERMINAL_WIDTH:  # the rule under the header
            break
    return lines


def render_failure(outcome: Outcome) -> Iterator[str]:
    """Yield about 20 lines: the failures, their probable cause, the five worst queries and suggested commands."""
    yield escape_controls(f"{outcome.method} on {outcome.library}, {outcome.protocol}: {outcome.status}")
    for failure in outcome.failures:
        yield from (f"  {escape_controls(line)}" for line in failure.split("\n"))
    if _has_diagnosis(outcome) and (sentences := run_tables.list_diagnosis_sentences(outcome)):
        yield ""
        for sentence in sentences:
            yield from wrap_text(sentence)
        for table in run_tables.build_diagnosis_tables(outcome, rows=5)[:1]:
            yield ""
            yield from table.to_lines()
    if outcome.commands:
        yield ""
        yield from _format_commands(outcome)


def _has_diagnosis(outcome: Outcome) -> bool:
    return outcome.status in ("regressed", "changed")


def _format_commands(outcome: Outcome, prefix: str = "") -> Iterator[str]:
    """Yield each suggested command below its purpose, which starts with `prefix`."""
    for purpose, command in outcome.commands:
        yield f"{prefix}{purpose}:"
        yield f"  {escape_controls(command)}"


def wrap_text(text: str) -> list[str]:
    """Return `text` as lines that fit the terminal, with a hanging indent."""
    return textwrap.wrap(
        escape_controls(text), TERMINAL_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def render_query_listing(
    method: str, evaluator: Evaluator, query_id: str, rankings: list[list[RankedHit]]
) -> Iterator[str]:
    """Yield one query's ranked targets. `rankings` has a list for each of the evaluator's protocols."""
    library = evaluator.library
    label = library.labels[library.positions[query_id]]
    for protocol, hits in zip(evaluator.protocols, rankings, strict=True):
        ranks = [f"{hit.rank:.10g}" for hit in hits if hit.role == "relative"]
        title = f"{method} on {library.name}, {protocol.name}: query {query_id} ({label})"
        yield from _build_ranking_table(title, hits).to_lines()
        # This line comes last because the top of a long list scrolls out of view.
        yield from wrap_text(f"Ranks of the relatives of {query_id}: {', '.join(ranks) or 'it has none'}")
        yield ""


def _build_query_table(outcome: Outcome) -> Table:
    """Return a row for each query of a measured outcome."""
    assert outcome.result
    baseline = outcome.baseline.by_id if outcome.baseline else None
    baseline_ranks = dict(zip(baseline["id"], baseline["adjusted_rank"].tolist(), strict=True)) if baseline else {}
    rows = [
        [
            query.id,
            query.label,
            str(query.relatives),
            format_value("adjusted_rank", query.adjusted_rank),
            format_value("adjusted_rank", baseline_ranks.get(query.id)),
            format_value("sensitivity", query.sensitivity),
            query.top_hit or "",
            "right" if query.top_correct else "wrong" if query.top_hit else "none",
            "" if query.top_z is None else f"{query.top_z:.2f}",
        ]
        for query in outcome.result.queries
    ]
    columns = ["query<", "label<", "relatives", "adj. rank", "baseline", "sens.", "top hit<", "is<", "Z"]
    return Table(f"Queries of {outcome.method}", columns, rows).drop_empty_columns()


def _build_ranking_table(title: str, hits: Sequence[RankedHit]) -> Table:
    """Wrong targets share a row if they are unreported, or in a very long tie."""

    def build_row(hit: RankedHit, target: str, fold: str) -> list[str]:
        rank = "" if hit.rank is None else f"{hit.rank:.10g}"
        score = "unreported" if hit.score is None else f"{hit.score:.8g}"
        return [rank, target, truncate_text(fold, 44), score, "" if hit.z is None else f"{hit.z:.2f}", hit.role]

    rows = []
    for score, group in groupby(hits, lambda hit: hit.score):
        tied = list(group)
        wrong = [hit for hit in tied if hit.role == "wrong"]
        is_collapsed = score is None or len(wrong) > _MAX_LISTED_TIES
        listed_roles = ("relative",) if score is None else ("relative", "query")
        rows += [build_row(hit, hit.target, hit.fold) for hit in tied if not is_collapsed or hit.role in listed_roles]
        if is_collapsed and wrong:
            rows.append(build_row(wrong[0], f"({len(wrong)} more)", ""))
    return Table(title, ["rank", "target<", "fold<", "score", "Z", "is<"], rows)
