"""One table of scores, written as CSV, Markdown and LaTeX. Names stay text in each."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...pipeline.evaluation.tables import csv_text
from .latex import latex_table

Cell = str | float | None


def percent(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None or value != value else f"{100 * value:{sign}z.1f}"


def span(interval: Sequence[float] | None, sign: str = "") -> str:
    return f"{percent(interval[0], sign)} to {percent(interval[1], sign)}" if interval else ""


def verdict(interval: Sequence[float] | None) -> str:
    """Whether a change is a "gain" or a "loss" beyond doubt, by the interval as it is printed."""
    low, high = (float(percent(each)) for each in interval or (0, 0))
    return "gain" if low > 0 else "loss" if high < 0 else ""


class Table(NamedTuple):
    """Numbers are fractions. CSV keeps them whole; the others show percent to one decimal."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str
    contests: Collection[int] = ()  # the columns whose highest figure is the best
    published: Collection[int] = ()  # the rows that are someone else's, and do not compete

    def files(self, stem: str) -> dict[str, str]:
        return {
            f"{stem}.csv": csv_text(self.header, self.rows),
            f"{stem}.md": self._markdown(),
            f"{stem}.tex": latex_table(self.texts(), self._best(), self.caption),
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

    def _best(self) -> set[tuple[int, int]]:
        """Places in `texts`. Figures that read alike are all the best, or none is."""
        texts, best = self.texts(), set()
        for column in self.contests:
            rivals = {
                place: float(texts[place][column])
                for place, row in enumerate(self.rows, start=1)
                if place - 1 not in self.published and row[column] is not None
            }
            if len(rivals) > 1:
                best |= {
                    (place, column) for place in rivals if rivals[place] == max(rivals.values())
                }
        return best
