"""CSV that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Iterable, Sequence


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    file = io.StringIO()
    csv.writer(file).writerows([_inert(cell) for cell in row] for row in (header, *rows))
    return file.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula. A leading quote keeps it text."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
