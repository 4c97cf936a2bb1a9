"""Tables as text, HTML, LaTeX and Markdown. Every cell but a ``Math`` is escaped as text."""

import html
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from semipar.report.table import Math, Table

WIDTH = 80
_LEAST_NAME_WIDTH = 10

_NUMBER = re.compile(r"(\(?[-<]?\d+)(\.\d+)?(?:e([-+]\d+))?(\)?)(\**)")
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # They would be read as part of a row's end.
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"$\sim$",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\textquotesingle{}\textquotesingle{}",
    }
)
_MARKDOWN = str.maketrans(
    {char: f"\\{char}" for char in "\\`*_[]"} | {char: f"&#{ord(char)};" for char in "<>&|$~"}
)


@dataclass(frozen=True, repr=False)
class Summary:
    """Tables that print as text, and show as HTML in a notebook."""

    tables: Sequence[Table]

    def as_text(self) -> str:
        """Plain text, 80 columns wide."""
        return "\n\n".join("\n".join(_text(table)) for table in self.tables)

    def as_html(self) -> str:
        """An HTML fragment."""
        # The classes keep a notebook's MathJax away from dollar signs in names.
        body = "\n".join(line for table in self.tables for line in _html(table))
        return f'<div class="semipar tex2jax_ignore mathjax_ignore">\n{body}\n</div>'

    def as_latex(self, caption: str | None = None, label: str | None = None) -> str:
        """LaTeX tabulars, which need the booktabs package.

        Parameters
        ----------
        caption, label : str, optional
            With a caption, which is text, the tabulars go into a ``table`` float.
        """
        small = any(len(table.header) > 6 for table in self.tables)
        body = "\n\n\\medskip\n".join("\n".join(_latex(t, small)) for t in self.tables) + "\n"
        if caption is None:
            return body
        head = rf"\caption{{{_tex(caption)}}}" + (rf"\label{{{label}}}" if label else "")
        return f"\\begin{{table}}[htbp]\n\\centering\n{head}\n\\medskip\n{body}\\end{{table}}\n"

    def as_markdown(self) -> str:
        """Markdown with pipe tables."""
        return "\n\n".join("\n".join(_markdown(table)) for table in self.tables) + "\n"

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


class Summarised(ABC):
    """A result that shows its summary when printed, and in a notebook."""

    @abstractmethod
    def summary(self) -> Summary:
        """The result as tables."""

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def _plain(text: str) -> str:
    """Line breaks and control characters in a name would break every format."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def _wrap(text: str, first: str = "", later: str = "") -> list[str]:
    text = _plain(text)
    if len(first) + len(text) <= WIDTH:
        return [first + text]
    return textwrap.wrap(
        text, WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
    )


def _text(table: Table) -> Iterator[str]:
    if table.title:
        yield from _wrap(table.title)
    if table.header:
        yield from _panels(table)
    elif table.rows:
        width = min(max(len(row[0]) for row in table.rows) + 2, WIDTH // 3)
        yield "=" * WIDTH
        for label, value in table.rows:
            yield from _wrap(value, f"{label}  ".ljust(width), " " * width)
    for note in table.notes:
        yield from _wrap(note, later="  ")


def _panels(table: Table) -> Iterator[str]:
    """Columns that do not fit go into a further panel; a long name gets a line of its own."""
    rows = [[_plain(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [min(max(map(len, column)), 30) for column in zip(*rows, strict=True)]
    gap = 2 if sum(widths[1:]) + 2 * len(widths) + min(widths[0], 14) <= WIDTH else 1
    panels: list[list[int]] = [[]]
    for column in range(1, len(widths)):
        if sum(widths[at] + gap for at in (*panels[-1], column)) > WIDTH - _LEAST_NAME_WIDTH:
            panels.append([])
        panels[-1].append(column)
    for panel in panels:
        used = sum(widths[at] + gap for at in panel)
        first = min(max(len(row[0]) for row in rows), WIDTH - used)
        for at, row in enumerate(rows):
            if at < 2 or at - 1 in table.rules:
                yield "-" * (first + used)
            yield from _row_lines(row[0], [(row[c], widths[c]) for c in panel], first, gap)
        yield "-" * (first + used)


def _row_lines(name: str, cells: list[tuple[str, int]], first: int, gap: int) -> Iterator[str]:
    if len(name) > first:
        yield from _wrap(name)
        name = ""
    pieces = [textwrap.wrap(cell, width) if len(cell) > width else [cell] for cell, width in cells]
    for line in range(max(map(len, pieces), default=1)):
        parts = (
            "".join(piece[line : line + 1]).rjust(width + gap)
            for piece, (_, width) in zip(pieces, cells, strict=True)
        )
        yield (("" if line else name).ljust(first) + "".join(parts)).rstrip()


def _html(table: Table) -> Iterator[str]:
    def cells(tag: str, row: Sequence[str], style: str = "") -> str:
        sides = ["left"] + ["right" if table.header else "left"] * (len(row) - 1)
        return "".join(
            f'<{tag} style="text-align:{side}{style}">{html.escape(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        )

    if table.title:
        yield f"<p><b>{html.escape(table.title)}</b></p>"
    yield "<table>"
    if table.header:
        yield f"<thead><tr>{cells('th', table.header)}</tr></thead>"
    for at, row in enumerate(table.rows):
        yield f"<tr>{cells('td', row, ';border-top:1px solid' * (at in table.rules))}</tr>"
    yield "</table>"
    for note in table.notes:
        yield f"<p><small>{html.escape(note)}</small></p>"


def _tex(text: str) -> str:
    if isinstance(text, Math):
        pieces = re.split(r"(\$[^$]+\$)", text)
        return "".join(piece if at % 2 else _tex("".join(piece)) for at, piece in enumerate(pieces))
    return _plain(text).translate(_LATEX).replace("--", "-{}-")


def _aligned(cell: str, is_number: bool) -> str:
    """A cell as two columns that meet at the decimal point; any other text is centred on both."""
    if not is_number or not (parts := _NUMBER.fullmatch(cell)):
        return (
            rf"\multicolumn{{2}}{{c}}{{{re.sub(r'^-(?=[0-9])', '$-$', _tex(cell))}}}"
            if cell
            else "&"
        )
    whole, fraction, exponent, closing, stars = parts.groups()
    whole = whole.replace("-", "$-$").replace("<", "$<$")
    power = rf"$\times 10^{{{int(exponent)}}}$" if exponent else ""
    return f"{whole}&{fraction or ''}{power}{closing}" + f"$^{{{stars}}}$" * bool(stars)


def _latex(table: Table, small: bool) -> Iterator[str]:
    def line(row: Sequence[str], has_numbers: bool = False) -> str:
        if table.header:
            cells = [_aligned(cell, has_numbers) for cell in row[1:]]
        else:  # A formula typed without blanks must still break.
            cells = [re.sub(r"^-(?=[\d.])", "$-$", _tex(cell)) for cell in row[1:]]
            cells = [cell.replace("+", r"+\allowbreak{}") for cell in cells]
        return " & ".join([_tex(row[0]), *cells]) + r" \\"

    if table.title:
        yield rf"\noindent\textbf{{{_tex(table.title)}}}\par\nopagebreak\smallskip"
    if table.rows:
        columns = "l" + "r@{}l" * (len(table.header) - 1) if table.header else r"lp{0.7\linewidth}"
        tight = r"\footnotesize\setlength{\tabcolsep}{3pt}" * small
        yield rf"\noindent{{{tight}\begin{{tabular}}{{@{{}}{columns}@{{}}}}"
        yield r"\toprule"
        if table.header:
            yield from (line(table.header), r"\midrule")
        for at, row in enumerate(table.rows):
            yield from [r"\midrule"] * (at in table.rules) + [
                line(row, at < min(table.rules, default=at + 1))
            ]
        yield from (r"\bottomrule", r"\end{tabular}}" + r"\par\smallskip" * bool(table.notes))
    for note in table.notes:
        yield rf"\par\noindent{{\footnotesize {_tex(note)}\par}}"


def _markdown(table: Table) -> Iterator[str]:
    def escape(text: str) -> str:
        return _plain(text).translate(_MARKDOWN)

    if table.title:
        yield f"**{escape(table.title)}**\n"
    if table.rows:
        header = table.header or ("", "")
        yield f"| {' | '.join(map(escape, header))} |"
        yield "|:--" + ("|--:" if table.header else "|:--") * (len(header) - 1) + "|"
        for row in table.rows:
            yield f"| {' | '.join(map(escape, row))} |"
    for note in table.notes:
        yield f"\n{escape(note)}"
