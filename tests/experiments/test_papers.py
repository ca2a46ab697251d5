"""Tables and charts for a paper."""

import json
import re
import shutil
import subprocess

import pytest
from rcnn.experiments import studies
from rcnn.experiments.paper import VOC_CLASSES
from rcnn.experiments.reports.tables import Table
from rcnn.experiments.workspaces import open_workspace
from support import set_params, write

pytestmark = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="It needs TeX and Poppler"
)
PAPER = r"""\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}
\begin{table*}\input{results}\caption{Ours}\end{table*} The end. \end{document}"""


def text_of(pdf):
    return subprocess.check_output(["pdftotext", pdf, "-"], text=True)


def compiled(file):
    """Its text. Nothing may reach into the margin."""
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", file.name]
    done = subprocess.run(command, cwd=file.parent, capture_output=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout[-1500:]
    return text_of(file.with_suffix(".pdf"))


@pytest.mark.parametrize("classes", [VOC_CLASSES, [f"class{number}x" for number in range(80)]])
def test_a_wide_table_fits_its_page_alone_and_in_a_paper(classes, tmp_path):
    rows = [[f"run {number}", *[0.888] * (len(classes) + 3)] for number in range(3)]
    table = Table(["run", "mAP", "95% from", "95% to", *classes], rows, "A caption")
    alone = compiled(write(tmp_path / "results.tex", table.files("results")["results.tex"]))
    within = compiled(write(tmp_path / "paper.tex", PAPER))
    assert all(name in alone and name in within for name in classes)
    assert "The end" in within


def test_a_long_table_goes_on_over_the_page(tmp_path):
    table = Table(["run", "mAP"], [[f"run{number}x", 0.5] for number in range(64)], "")
    text = compiled(write(tmp_path / "t.tex", table.files("t")["t.tex"]))
    assert all(row[0] in text for row in table.rows)


def test_any_name_compiles(tmp_path):
    letters = "".join(map(chr, range(32, 0x250)))
    names = [*(letters[i : i + 20] for i in range(0, len(letters), 20)), "[x", "*", "猫", "Žofie"]
    table = Table(["run", "mAP"], [[name, 0.5] for name in names], "two\nlines \\bad 猫")
    assert "U+732B" in compiled(write(tmp_path / "t.tex", table.files("t")["t.tex"]))


def test_the_best_is_bold_with_ties_as_printed_and_published_rows_aside():
    rows = [["a", 0.5004, 0.1, 0.9], ["b", 0.4996, None, 0.2], ["c", 0.3, 0.2, 0.1], ["d", 1, 1, 1]]
    latex = Table("xyzw", rows, "", contests=[1, 2], published=[3]).files("t")["t.tex"]
    assert re.findall(r"textbf\{(.*?)\}", latex) == ["50.0", "50.0", "20.0"]
    assert all(rule in latex for rule in ("toprule", "midrule", "bottomrule"))


def test_a_grid_has_heat_maps_that_mark_the_chosen_value_and_the_baseline(copied):
    axes = ["detect.nms_iou=0.1,0.6", "svm.c=1", "regression.min_iou=0.5"]
    _, folder = studies.ablate(open_workspace(copied), axes, grid=True)
    points = json.loads((folder / "results.json").read_text())["points"]
    [best] = (point["validation"]["map"] for point in points if point["is_chosen"])
    maps = [*folder.glob("charts/map-on-validation*.pdf")]
    assert len(maps) == 3
    assert all({f"{100 * best:.1f}", "chosen"} <= {*text_of(each).split()} for each in maps)
    for suffix, read in ((".pdf", text_of), (".svg", lambda file: file.read_text())):
        legend = read(folder / f"charts/map-by-svm-c{suffix}")
        assert all(word in legend for word in ("validation", "test", "chosen", "baseline"))
    assert "(chosen)" in compiled(folder / "results.tex")


def test_every_command_writes_tables_that_compile_and_charts_in_both_formats(copied, rcnn):
    set_params(copied, {"finetune.iterations": 2})
    folders = [studies.table(open_workspace(copied))[1], copied / "evaluation"]
    folders.append(studies.lineage(open_workspace(copied), ["rcnn"])[1])
    assert rcnn("evaluate", folders[0], "--metric", "coco", "--out", folders[1]).code == 0
    for folder in folders:
        svg, pdf = ({each.stem for each in folder.glob(f"charts/*.{k}")} for k in ("svg", "pdf"))
        assert svg == pdf != set()
        assert [name for name in folder.glob("*.tex") if compiled(name)]
