"""The table model, and its rendering as plain text, Markdown, HTML, CSV and LaTeX."""

import csv
import html
import io
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from ..core.messages import escape_controls
from ..gate.changes import Change

TERMINAL_WIDTH = 100
_MIN_NAME_WIDTH = 14
# A word that Markdown can't interpret as markup, a link or a mention.
_MARKDOWN_SAFE_WORD = re.compile(r"(?:[^\W_]|(?<=[^\W_])_(?=[^\W_])|[ ,;.%/+()='\"-]|: |:$|(?<=[-Z])>)*|<")
_LATEX_ESCAPES = {character: f"\\{character}" for character in "#$%&_{}"}
_LATEX_ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "`": r"\`{}"}
# After a line break, LaTeX would parse these as options of `\\`.
_LATEX_ESCAPES |= {"[": "{[}", "*": "{*}"}
_LATEX_ESCAPES |= {"ß": r"{\ss}", "ø": r"{\o}", "Ø": r"{\O}", "æ": r"{\ae}", "Æ": r"{\AE}", "ł": r"{\l}", "Ł": r"{\L}"}
_LATEX_ESCAPES |= {"\N{EN DASH}": "--", "\N{EM DASH}": "---", "\N{MULTIPLICATION SIGN}": r"$\times$", "±": r"$\pm$"}
_LATEX_ESCAPES |= {"≤": r"$\le$", "≥": r"$\ge$", "\N{MICRO SIGN}": r"$\mu$"}
_GREEK_LETTERS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
for _name in _GREEK_LETTERS.split():
    # Unicode spells it "lamda".
    _letter = f"GREEK {'SMALL' if _name.islower() else 'CAPITAL'} LETTER {_name.upper().replace('LAMB', 'LAM')}"
    _LATEX_ESCAPES[unicodedata.lookup(_letter)] = f"$\\{_name}$"
_COMBINING_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENT_COMMANDS = dict(zip(_COMBINING_ACCENTS, "`'^~=u.\"rHvc", strict=True))
# A table with more columns gets a smaller font and less padding, to fit the page.
_MAX_LATEX_COLUMNS = 5


@dataclass(frozen=True)
class Cell:
    """A formatted value with an optional interval. `fields` maps CSV column names to the unrounded values."""

    text: str
    interval: str = ""
    fields: Mapping[str, object] = field(default_factory=dict)
    change: Change | None = None

    def __str__(self) -> str:
        if not self.interval:
            return self.text
        return f"{self.text[:-1]}; {self.interval})" if self.text.endswith(")") else f"{self.text} ({self.interval})"


@dataclass
class Table:
    """Rows of cells. A column is right-aligned unless its entry in `columns` ends in "<", as in a format spec."""

    title: str
    columns: list[str]
    rows: Sequence[Sequence[str | Cell]]
    caption: str = ""

    @property
    def headers(self) -> list[str]:
        return [column.removesuffix("<") for column in self.columns]

    @property
    def alignments(self) -> list[str]:
        return ["left" if column.endswith("<") else "right" for column in self.columns]

    @property
    def changes(self) -> dict[tuple[int, int], Change]:
        """The changes that cells show, by row and column index."""
        return {
            (row_index, column_index): cell.change
            for row_index, row in enumerate(self.rows)
            for column_index, cell in enumerate(row)
            if isinstance(cell, Cell) and cell.change
        }

    def drop_empty_columns(self) -> Table:
        indices = [index for index in range(len(self.columns)) if any(str(row[index]) for row in self.rows)]
        rows = [[row[index] for index in indices] for row in self.rows]
        return replace(self, columns=[self.columns[index] for index in indices], rows=rows)

    def to_lines(self, wrap_names: bool = False) -> list[str]:
        """Render for a terminal. With `wrap_names`, a first cell that would exceed its width gets its own line."""
        rows = self._format_rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        if wrap_names:
            max_name_width = max(_MIN_NAME_WIDTH, TERMINAL_WIDTH - sum(width + 2 for width in widths[1:]))
            widths[0] = max(len(row[0]) for row in rows if row is rows[0] or len(row[0]) <= max_name_width)
        rows.insert(1, ["-" * width for width in widths])
        justifiers = [str.ljust if alignment == "left" else str.rjust for alignment in self.alignments]
        lines = [escape_controls(self.title)] if self.title else []
        for row in rows:
            if len(row[0]) > widths[0]:
                lines.append(row[0])
                row[0] = ""
            cells = (justify(cell, width) for justify, cell, width in zip(justifiers, row, widths, strict=True))
            lines.append("  ".join(cells).rstrip())
        return lines

    def to_markdown(self, max_cell_length: int | None = None) -> str:
        header, *rows = (
            [escape_markdown(cell, max_cell_length).replace("|", "\\|") for cell in row] for row in self._format_rows()
        )
        body = self._render_grid(header, rows, "pipe")
        title = self.title and f"**{escape_markdown(self.title)}**"
        return "\n\n".join(filter(None, [title, body, escape_markdown(self.caption)])) + "\n"

    def to_html(self) -> str:
        header, *rows = self._format_rows()
        body = self._render_grid(header, rows, "html")
        title, caption = (html.escape(escape_controls(text)) for text in (self.title, self.caption))
        return "\n".join(filter(None, [title and f"<p><b>{title}</b></p>", body, caption and f"<p>{caption}</p>"]))

    def to_csv(self) -> str:
        """A `Cell` becomes one column for each of its `fields`, and a string one column under its header."""
        rows = [
            [
                cell.fields if isinstance(cell, Cell) else {header: cell}
                for header, cell in zip(self.headers, row, strict=True)
            ]
            for row in self.rows
        ]
        names = dict.fromkeys(name for column in zip(*rows, strict=True) for fields in column for name in fields)
        records = [{name: value for fields in row for name, value in fields.items()} for row in rows]
        output = io.StringIO()
        writer = csv.writer(output, lineterminator="\n")
        writer.writerow(map(_escape_formula, names))
        writer.writerows([_escape_formula(record.get(name)) for name in names] for record in records)
        return output.getvalue()

    def to_latex(self) -> str:
        """The output is ASCII and needs no package. Intervals and p-values go on extra lines to save width."""
        is_narrow = len(self.columns) <= _MAX_LATEX_COLUMNS
        font_size, interval_font_size, padding = (
            (r"\small", r"\scriptsize", 6) if is_narrow else (r"\scriptsize", r"\tiny", 2)
        )
        formatters = [_escape_latex if alignment == "left" else _format_latex_number for alignment in self.alignments]
        column_spec = "".join(alignment[0] for alignment in self.alignments)
        body = []
        for row in self.rows:
            cells = [cell if isinstance(cell, Cell) else Cell(cell) for cell in row]
            body.append(
                _format_latex_row(formatter(cell.text) for formatter, cell in zip(formatters, cells, strict=True))
            )
            for details in zip_longest(*(cell.interval.split("; ") for cell in cells), fillvalue=""):
                if any(details):
                    body[-1] += "[-0.5ex]"
                    texts = map(_format_latex_number, details)
                    body.append(_format_latex_row(text and rf"{{{interval_font_size} {text}}}" for text in texts))
        lines = [
            r"\begin{table}",
            rf"  \centering{font_size}\setlength{{\tabcolsep}}{{{padding}pt}}",
            *(rf"  \providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom")),
            rf"  \caption{{{_escape_latex(self.caption)}}}\smallskip",
            rf"  \makebox[\linewidth]{{\begin{{tabular}}{{@{{}}{column_spec}@{{}}}}",
            r"    \toprule",
            _format_latex_row(map(_format_latex_header, self.headers)),
            r"    \midrule",
            *body,
            r"    \bottomrule",
            r"  \end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join([*lines, ""])

    def _render_grid(self, header: list[str], rows: list[list[str]], format: str) -> str:
        from tabulate import tabulate  # lazy: a run that only prints to the terminal doesn't need it

        return tabulate(rows, header, format, colalign=self.alignments, disable_numparse=True)

    def _format_rows(self) -> list[list[str]]:
        """Return the header and the rows as text without control characters."""
        return [[escape_controls(str(cell)) for cell in row] for row in [self.headers, *self.rows]]


def truncate_text(text: str, max_length: int | None) -> str:
    return text if max_length is None or len(text) <= max_length else text[: max_length - 3] + "..."


def escape_markdown(text: str, max_length: int | None = None) -> str:
    """Put each word that Markdown could interpret as markup, a link or a mention in a code span."""

    def escape_word(match: re.Match[str]) -> str:
        word = match[0]
        is_block_marker = match.start() == 0 and re.fullmatch(r"[-+]|\d+[.)]|[-=]{3,}", word)
        if _MARKDOWN_SAFE_WORD.fullmatch(word) and "www." not in word.lower() and not is_block_marker:
            return word
        fence = "`" * (max(map(len, re.findall("`+", word)), default=0) + 1)
        return f"{fence} {word} {fence}" if len(fence) > 1 else f"`{word}`"

    return re.sub(r"\S+", escape_word, truncate_text(escape_controls(text.replace("\n", " ")), max_length).strip())


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(value, str):
        return value
    return f"'{escape_controls(value)}" if value.lstrip().startswith(("=", "+", "-", "@")) else escape_controls(value)


def _format_latex_row(cells: Iterable[str]) -> str:
    return "    " + " & ".join(cells) + r" \\"


def _format_latex_header(header: str) -> str:
    """Break a long header at its underscores, and before "diff."."""
    text = r"\\".join(map(_escape_latex, re.split(r"(?<=.{6})_| (?=diff\.$)", header)))
    return rf"\shortstack[r]{{{text}}}" if r"\\" in text else text


def _format_latex_number(text: str) -> str:
    """Typeset minus signs and ranges. A range with a signed bound keeps the word "to"."""
    text = text if re.search(" to [-+]", text) else text.replace(" to ", "\N{EN DASH}")
    return "$-$".join(map(_escape_latex, re.split(r"(?<![\de])-", text)))


def _escape_latex(text: str) -> str:
    """A character that LaTeX lacks is written as its code point, such as (U+4E2D)."""
    # An empty group keeps two hyphens from becoming a dash.
    parts = re.split("(?<=-)(?=-)", unicodedata.normalize("NFC", escape_controls(text)))
    return "{}".join("".join(map(_escape_latex_character, part)) for part in parts)


def _escape_latex_character(character: str) -> str:
    """Return ASCII LaTeX for one character."""
    if character in _LATEX_ESCAPES or character.isascii():
        return _LATEX_ESCAPES.get(character, character)
    decomposed = unicodedata.normalize("NFD", character)
    if decomposed[0].isascii() and decomposed[1:] in _ACCENT_COMMANDS:
        return f"\\{_ACCENT_COMMANDS[decomposed[1:]]}{{{decomposed[0]}}}"
    return f"(U+{ord(character):04X})"
