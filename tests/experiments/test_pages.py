"""The evaluation report as people use it: in Chromium, on a desktop and on a phone."""

import io
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from rcnn.experiments.comparison import compare
from rcnn.experiments.paper import VOC_CLASSES
from rcnn.experiments.report_folder import ReportFolder
from rcnn.experiments.reports.comparison_page import page_files
from rcnn.experiments.reports.tables import span, verdict
from rcnn.pipeline.drawing import PALETTE
from rcnn.stages.engine.durations import duration
from support import voc_folder, voc_object, voc_xml, write

RUNS = ["paper", "svm.negative_iou=0.6", "svm.negative_iou=0.5", "svm.negative_iou=0.55"]
IDS = [f"i{number:02}" for number in range(len(VOC_CLASSES))]
PERSON, OTHER = "11 21 50 60", "61 11 90 40"
# Every image has a person, and one object of a class of its own. Only `paper` makes these errors.
ERRORS = {
    "person": [f"i00 0.8 {PERSON}", "i01 0.7 31 21 70 60", "i02 0.6 1 70 9 79", f"i08 0.5 {OTHER}"],
    "dog": [f"i07 0.4 {OTHER}"],
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    data = voc_folder(folder / "zoo", test=IDS)
    for id, name in zip(IDS, VOC_CLASSES):
        objects = voc_object("person"), voc_object(name, OTHER.split())
        write(data / f"Annotations/{id}.xml", voc_xml(*objects))
    for place, run in enumerate(RUNS):
        lines = {"person": [f"{id} 0.9 {PERSON}" for id in IDS[: 8 + 4 * place]], "dog": []}
        lines["bird"] = [f"i02 0.9 {OTHER}"] * place
        for name, own in lines.items():
            own += ERRORS.get(name, []) * (run == "paper")
            write(folder / run / f"{name}.txt", "\n".join(own))
    files = page_files(compare([folder / run for run in RUNS], data))
    ReportFolder(folder / "out", "evaluate").write(files)
    return folder / "out/report.html"


def press(locator, by):
    if by == "mouse":
        locator.click()
    else:
        locator.press("Enter")


def cards(page, run=0):
    return page.locator(".gallery").nth(run).locator(".pictures button")


@pytest.mark.parametrize("by", ["mouse", "keyboard"])
def test_settings_sort_by_value_and_the_baseline_stays_named(report, visit, by):
    page = visit(report)

    def order():
        return [text.split()[0] for text in page.locator("#scores tbody th").all_text_contents()]

    press(page.locator("#scores").get_by_role("button", name="run"), by)
    assert order() == ["paper", *(f"svm.negative_iou={iou}" for iou in (0.5, 0.55, 0.6))]
    press(page.locator("#scores").get_by_role("button", name="mAP"), by)
    assert order() == RUNS[::-1]
    assert page.locator("#scores tbody th", has_text="baseline").inner_text() == "paper baseline"
    assert "first" not in page.inner_text("#scores thead")
    press(page.locator("#scores").get_by_role("button", name="mAP"), by)
    assert order() == RUNS


def test_no_setting_breaks_within_a_word(report, visit):
    lines = """cell => [...cell.childNodes].filter(node => node.nodeType == 3).map(node => {
        const range = new Range(); range.selectNode(node);
        return range.getClientRects().length })"""
    cell = visit(report).locator("#scores tbody th").last
    assert cell.evaluate(lines) == [1, 1, 1]  # svm. negative_iou= 0.55


@pytest.mark.parametrize(
    ("kind", "image", "reason"),
    [
        ("Dupe", "i00", "A second box: it has an IoU of 1.00 with this person"),
        ("Loc", "i01", "A poor box: it has an IoU of 0.33 with this person, and a hit needs 0.5"),
        ("BG", "i02", "Background"),
        ("Oth", "i08", "it lies on this chair, with an IoU of 1.00"),
        ("Sim", "i07", "it lies on this cat, a similar class"),
    ],
)
def test_each_kind_of_error_is_found_and_explained(report, visit, kind, image, reason):
    page = visit(report)
    page.select_option("#kind", kind)
    assert cards(page).count() == 0  # The best F1 leaves them all out.
    page.fill("#lowest", "0.4")
    assert [text.split()[0] for text in cards(page).all_inner_texts()] == [image]
    cards(page).click()
    assert reason in page.inner_text("#reasons [aria-pressed=true]")
    assert page.locator("#viewer .truth").count() == 2
    assert page.locator("#viewer .target").count() == (kind != "BG")
    small, large = (page.locator(f"{own} img").first for own in (".pictures", "#viewer"))
    assert large.bounding_box()["width"] > 1.5 * small.bounding_box()["width"]


def test_the_keyboard_filters_opens_steps_and_closes(report, visit):
    page = visit(report)
    page.locator("#kind").press("End")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.type("I1")
    assert "of 10," in page.inner_text(".gallery [role=status]")
    for key in ("Tab", "Tab", "Tab", "Enter", "ArrowRight"):
        page.keyboard.press(key)
    assert page.inner_text("#viewer-title") == "i11 in paper (2 of 10)"
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    assert page.inner_text("#reasons [aria-pressed=true]").startswith("dog missed No detection")
    page.keyboard.press("Escape")
    assert not page.is_visible("#viewer")
    assert page.evaluate("document.activeElement.textContent").startswith("i10")


def test_every_image_of_every_run_can_be_reached(report, visit):
    page = visit(report)
    page.select_option("#kind", "all")
    for run in range(len(RUNS)):
        seen = []
        for _ in range(3):
            seen += [text.split()[0] for text in cards(page, run).all_inner_texts()]
            page.get_by_role("button", name="Next", exact=True).nth(run).click(force=True)
        assert sorted(seen) == IDS


@pytest.mark.parametrize("picker", ["#class", "#browser-class"])
def test_picking_a_class_keeps_every_run_and_the_readers_place(report, visit, picker):
    page = visit(report)
    page.locator(picker).evaluate("picker => picker.scrollIntoView({block: 'center'})")
    before = page.locator(picker).bounding_box()
    page.select_option(picker, label="sofa")
    assert page.locator(picker).bounding_box() == before
    assert [cards(page, run).all_inner_texts() for run in range(4)] == [["i17 · sofa missed"]] * 4
    assert page.locator(".charts").first.locator("figcaption:visible").all_inner_texts() == [
        "Precision and recall: sofa",
        "mAP by matching threshold, all classes",
        "mAP by object size, all classes",
    ]


def test_classes_show_their_counts_and_rare_ones_claim_nothing(report, visit):
    page = visit(report)
    bird, person = (VOC_CLASSES.index(name) for name in ("bird", "person"))
    headings = page.locator("#changes thead th").all_inner_texts()[1:]
    assert (headings[bird], headings[person]) == ("bird\n1 object", "person\n21 objects")
    changes = page.locator("#changes tbody tr").last.locator("td")
    assert changes.nth(bird).inner_text() == "+100.0"
    assert changes.nth(bird).get_attribute("class") is None
    assert re.fullmatch(r"\+\d.*\n\+\d.* to \+\d.*", changes.nth(person).inner_text())
    assert changes.nth(person).get_attribute("class") == "gain"
    assert "100.0 to 100.0" not in page.inner_text("#scores")
    assert page.title().startswith("Evaluation on zoo")


def test_a_wide_table_says_so_and_never_hides_the_focus(report, visit):
    page = visit(report)
    assert page.inner_text(".more") == "Scroll sideways for more →"
    is_on_top = """() => { const own = document.activeElement.getBoundingClientRect();
        return document.elementFromPoint(own.left + 2, own.top + 2) === document.activeElement }"""
    page.locator("#scores button").last.focus()
    for _ in VOC_CLASSES:
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(is_on_top)


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="Poppler is not installed")
def test_print_keeps_every_class_the_colours_and_each_title_with_its_chart(report, visit, tmp_path):
    visit(report).pdf(path=(file := tmp_path / "printed.pdf"))
    pages = subprocess.check_output(["pdftotext", file, "-"], text=True).split("\f")
    tables = "".join(pages).partition("Precision and recall")[0]
    assert all(tables.count(name) >= len(RUNS) for name in VOC_CLASSES)
    for title, label in (
        ("Precision and recall:", "\nrecall"),
        ("Confusion in", "detected as"),
        ("False positives of", "top false positives"),
        ("mAP by object size", "medium"),
    ):
        assert [page.count(title) for page in pages] == [page.count(label) for page in pages]
    number = str(1 + next(i for i, page in enumerate(pages) if "mAP by object size" in page))
    drawn = subprocess.check_output(["pdftoppm", "-r", "40", "-l", number, file])
    for colour in (*PALETTE[:4], "#e3f4ee"):  # those of the runs, and of a gain
        assert bytes.fromhex(colour[1:]) * 2 in drawn


def test_a_run_called_paper_gets_a_line_like_any_other(report):
    chart = (report.parent / "charts/precision-and-recall-person.svg").read_text()
    assert all(f"stroke: {colour}; stroke-width: 1.7" in chart for colour in PALETTE[:4])


def test_pictures_are_upright_and_carry_no_exif(tmp_path):
    data = voc_folder(tmp_path / "data", xml=voc_xml(voc_object(), size=(80, 100)))
    exif = Image.Exif()
    exif[274], exif[271] = 6, "a camera"
    Image.fromarray(np.zeros((80, 100, 3), np.uint8)).save(data / "JPEGImages/c.jpg", exif=exif)
    files = page_files(compare([write(tmp_path / "run/cat.txt", f"c 1 {PERSON}").parent], data))
    [picture] = (Image.open(io.BytesIO(files[name])) for name in files if name.endswith(".jpg"))
    assert (picture.size, dict(picture.getexif())) == ((80, 100), {})


def test_a_change_is_coloured_by_its_interval_as_printed():
    assert (span((-0.039, -0.0004), "+"), verdict((-0.039, -0.0004))) == ("-3.9 to +0.0", "")
    assert (verdict((-0.039, -0.001)), verdict((0.001, 0.02)), verdict(None)) == (
        "loss",
        "gain",
        "",
    )


def test_short_times_keep_a_digit():
    assert list(map(duration, (0.04, 0.34, 12.3))) == ["under 0.1 s", "0.3 s", "12 s"]
