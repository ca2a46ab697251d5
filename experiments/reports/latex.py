"""A table for a paper, with booktabs' rules."""

import re
from collections.abc import Collection, Sequence

_ESCAPES = str.maketrans({
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a line break or a rule, these would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
    **{chr(control): " " for control in (*range(32), 127)},
})  # fmt: skip
# What pdflatex cannot set in its default encoding: all but ASCII and most Latin accents.
_FOREIGN = re.compile("[^ -~À-ž]|[ÐðÞþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų]")
_UPRIGHT_COLUMNS, _COLUMNS_A_BLOCK = 8, 23  # after the first; the second fits VOC's 20 classes
_ROWS_A_BLOCK = 36

_START = r"""% To \input it, load booktabs and graphicx. It also compiles by itself.
\ifdefined\section\def\rcnnEnd{}\else\def\rcnnEnd{\end{document}}%
\documentclass{article}\usepackage{booktabs,graphicx}\pagestyle{empty}\begin{document}\fi"""


def latex_table(
    texts: Sequence[Sequence[str]], bold: Collection[tuple[int, int]], caption: str
) -> str:
    """`texts` starts with the header. `bold` has rows and columns of it."""
    header, *rows = (
        [_cell(text, (i, j) in bold) for j, text in enumerate(row)] for i, row in enumerate(texts)
    )
    blocks = (
        _tabular([[row[0], *row[left : left + _COLUMNS_A_BLOCK]] for row in (header, *part)])
        for left in range(1, len(header), _COLUMNS_A_BLOCK)
        for part in (rows[top : top + _ROWS_A_BLOCK] for top in range(0, len(rows), _ROWS_A_BLOCK))
    )
    body = "\n\\par\\medskip\n".join(blocks)
    return f"% {caption.translate(_ESCAPES)}\n{_START}\n{body}\n\\rcnnEnd\n"


def _tabular(cells: list[list[str]]) -> str:
    """It shrinks to the line's width if it must. Turned headings spare it most of that."""
    (corner, *headings), *rows = cells
    gap = ""
    if len(headings) > _UPRIGHT_COLUMNS:
        headings = [rf"\rotatebox{{90}}{{{text}}}" for text in headings]
        gap = r"\setlength{\tabcolsep}{2pt}"
    header, *lines = (" & ".join(row) + r" \\" for row in ([corner, *headings], *rows))
    return "\n".join([
        rf"\noindent\resizebox{{\ifdim\width>\linewidth\linewidth\else\width\fi}}{{!}}{{{gap}%",
        rf"\begin{{tabular}}{{l{'r' * len(headings)}}}",
        *(r"\toprule", header, r"\midrule", *lines, r"\bottomrule"),
        r"\end{tabular}}",
    ])  # fmt: skip


def _cell(text: str, is_bold: bool) -> str:
    return rf"\textbf{{{_escaped(text)}}}" if is_bold else _escaped(text)


def _escaped(text: str) -> str:
    """XeLaTeX and LuaLaTeX get every letter. For one that it lacks, pdflatex gets its number."""
    return _FOREIGN.sub(
        lambda found: rf"{{\ifdefined\Umathchar {found[0]}\else U+{ord(found[0]):04X}\fi}}",
        text.translate(_ESCAPES),
    )
