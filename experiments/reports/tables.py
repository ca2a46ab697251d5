"""One table of scores, written as CSV, Markdown and LaTeX. Names stay text in each."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...pipeline.evaluation.tables import csv_text

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a line break, these would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
}

Cell = str | float | None


def percent(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None or value != value else f"{100 * value:{sign}z.1f}"


def span(interval: Sequence[float] | None, sign: str = "") -> str:
    return f"{percent(interval[0], sign)} to {percent(interval[1], sign)}" if interval else ""


class Table(NamedTuple):
    """Numbers are fractions. CSV keeps them whole; the others show percent to one decimal."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str

    def files(self, stem: str) -> dict[str, str]:
        return {
            f"{stem}.csv": csv_text(self.header, self.rows),
            f"{stem}.md": self._markdown(),
            f"{stem}.tex": self._latex(),
        }

    def texts(self) -> list[list[str]]:
        """The header, then the rows."""
        return [
            [" ".join(cell.split()) if isinstance(cell, str) else percent(cell) for cell in row]
            for row in (self.header, *self.rows)
        ]

    def _markdown(self) -> str:
        def escaped(text: str) -> str:
            text = re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", text)
            return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

        header, *rows = (f"| {' | '.join(map(escaped, row))} |" for row in self.texts())
        rule = "|---|" + "--:|" * (len(self.header) - 1)
        return "\n".join([header, rule, *rows, "", escaped(self.caption), ""])

    def _latex(self) -> str:
        escapes = str.maketrans(_LATEX)
        header, *rows = (
            " & ".join(text.translate(escapes) for text in row) + r" \\" for row in self.texts()
        )
        lines = [
            f"% {' '.join(self.caption.split()).translate(escapes)}",
            rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
            *(r"\hline", header, r"\hline", *rows, r"\hline"),
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"
