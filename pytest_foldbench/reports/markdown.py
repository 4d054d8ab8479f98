"""The Markdown report, for a pull request or a job summary: the verdict first, and short enough for a comment."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ..core.messages import escape_controls, format_names
from ..gate.outcome import Outcome
from . import run_tables
from .report import Report
from .table import Table, escape_markdown, truncate_text

# GitHub refuses a comment of more than 65,536 characters.
_MAX_BYTES = 58_000
_MAX_ROWS = 60
_MAX_LIST_ITEMS = 20


def render_report(report: Report) -> str:
    """Return the Markdown text, without the blocks that don't fit into `_MAX_BYTES`."""
    blocks, byte_count, omitted_count = [], 0, 0
    for block in _generate_blocks(report):
        block_size = len(block.encode(errors="replace")) + 2
        if byte_count + block_size > _MAX_BYTES:
            omitted_count += 1
        else:
            blocks.append(block)
            byte_count += block_size
    if omitted_count:
        blocks.append(f"*{omitted_count} more parts don't fit here. The JSON and HTML reports have everything.*")
    return "\n\n".join(blocks) + "\n"


def _generate_blocks(report: Report) -> Iterator[str]:
    """Yield the blocks in order of importance."""
    yield f"## {'❌' if report.has_failed else '✅'} foldbench: {report.verdict}"
    reasons = [f"- {_escape_text(problem)}" for problem in report.problems]
    for outcome in report.failed[:_MAX_LIST_ITEMS]:
        reasons.append(f"- {_format_title(outcome)}: {'; '.join(map(_escape_text, outcome.failures))}")
    if len(report.failed) > _MAX_LIST_ITEMS:
        reasons.append(f"- and {len(report.failed) - _MAX_LIST_ITEMS} more")
    if reasons:
        yield "\n".join(reasons)
    if report.not_reached:
        names = format_names(map(_escape_text, report.not_reached), 50, quote=False)
        yield f"This run did not reach the baselines {names}."
    for section in report.sections:
        remarks = "\n".join(
            f"- {_escape_text(remark)}" for remark in run_tables.list_remarks(section)[:_MAX_LIST_ITEMS]
        )
        summary = _format_table(run_tables.build_summary_table(section))
        yield f"### {_escape_text(section.title)}\n\n{summary}\n\n{remarks}".rstrip()
    for outcome in sorted(report.outcomes, key=lambda outcome: not outcome.failures):
        if outcome.commands or outcome.has_changed:
            yield _format_diagnosis(outcome)
    for section in report.sections:
        if details := run_tables.build_detail_tables(section):
            yield _format_collapsible(f"### Intervals and further metrics: {_escape_text(section.title)}", details)


def _format_diagnosis(outcome: Outcome) -> str:
    """Return one outcome's probable cause, its suggested commands and its collapsed tables."""
    paragraphs = [f"### {_format_title(outcome)}", *map(_escape_text, run_tables.list_diagnosis_sentences(outcome))]
    for purpose, command in outcome.commands:
        paragraphs.append(f"{purpose}:\n\n    {truncate_text(escape_controls(command), 2000)}")
    return _format_collapsible(
        "\n\n".join(paragraphs), run_tables.build_diagnosis_tables(outcome, rows=10, name_width=60)
    )


def _format_collapsible(heading: str, collapsed_tables: list[Table]) -> str:
    body = "\n\n".join(map(_format_table, collapsed_tables))
    return f"{heading}\n\n<details><summary>Tables</summary>\n\n{body}\n\n</details>" if body else heading


def _format_title(outcome: Outcome) -> str:
    library, protocol, method = map(_escape_text, outcome.key)
    return f"{method} on {library}, {protocol} ({outcome.status})"


def _format_table(table: Table) -> str:
    """Render at most `_MAX_ROWS` rows, without the padding."""
    text = replace(table, rows=table.rows[:_MAX_ROWS]).to_markdown(max_cell_length=120).rstrip()
    footer = f"\n\n*and {len(table.rows) - _MAX_ROWS} more rows*" if len(table.rows) > _MAX_ROWS else ""
    return re.sub(r"-{4,}(?=:?\|)", "---", re.sub(r" +\| +", " | ", text)) + footer


def _escape_text(text: str) -> str:
    return escape_markdown(text, max_length=600)
