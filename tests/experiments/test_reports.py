import csv
import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from rcnn.experiments import studies
from rcnn.experiments.comparison import compare
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline.datasets.results import file_safe
from rcnn.pipeline.features.units import Unit, top_regions
from rcnn.stages.results.reading import (
    read_regions,
    split_of,
)
from rcnn.stages.results.records import Network
from support import set_params, voc_folder, voc_object, voc_xml, write

NAMES = ["../x", "<script>", "=1+1", "a_b&c"]


@pytest.fixture
def awkward(tmp_path):
    """Arguments for four runs with awkward names. Run i finds the first i + 1 awkward classes."""
    objects = [voc_object(f"<![CDATA[{name}]]>") for name in NAMES]
    data = voc_folder(tmp_path / "data", test="cd", xml=voc_xml(*objects))
    runs = [tmp_path / "runs" / name for name in ("$x$", *NAMES[1:])]
    for count, run in enumerate(runs, start=1):
        for name in NAMES[:count]:
            lines = "c 0.9 11 21 50 60\nd 0.8 11 21 50 60\nd 0.1 1 1 9 9\n"
            write(run / file_safe(f"comp4_det_test_{name}.txt"), lines)
    return [*runs, "--data", data, "--out", tmp_path / "out"]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens a page, and afterwards checks that it asked for nothing and raised nothing."""
    page, trouble = browser.new_context(offline=True).new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda r: r.is_navigation_request() or trouble.append(r.url[:80]))

    def open_page(file):
        page.goto(file.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield open_page
    assert trouble == []


def test_awkward_names_stay_text_and_inside_the_folder(awkward, rcnn, tmp_path):
    before, out = set(tmp_path.rglob("*")), tmp_path / "out"
    assert rcnn("evaluate", *awkward).code == 0
    assert {path.parent for path in set(tmp_path.rglob("*")) - before - {out}} == {out}
    with (out / "results.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header[4:] == ["../x", "<script>", "'=1+1", "a_b&c"]
    assert [row[:2] for row in rows][2:] == [["'=1+1", "0.75"], ["a_b&c", "1.0"]]
    latex = (out / "results.tex").read_text()
    assert r"& ../x & \textless{}script\textgreater{} & =1+1 & a\_b\&c \\" in latex
    assert r"| ../x | &lt;script&gt; | =1+1 | a\_b&amp;c |" in (out / "results.md").read_text()
    assert (out / "report.html").read_text().count("<script>") == 1


def test_sorting_and_class_selection(awkward, rcnn, visit, tmp_path):
    rcnn("evaluate", *awkward)
    page = visit(tmp_path / "out/report.html")
    order = page.locator("#scores tbody th").all_inner_texts
    assert order() == ["$x$", *NAMES[1:]]
    page.get_by_role("button", name="mAP").click()
    assert order() == [*NAMES[:0:-1], "$x$"]
    page.get_by_role("button", name="mAP").click()
    assert order() == ["$x$", *NAMES[1:]]

    shown = page.locator("figure[data-class]:visible > figcaption").all_inner_texts
    assert shown() == ["Mean over classes"]
    page.select_option("#class", label="<script>")
    assert shown() == ["<script>"]
    assert set(page.locator(".pictures figcaption:visible").all_inner_texts()) == {
        "<script> · c",
        "<script> · d",
    }


def test_a_workspaces_pages_fit_a_phone(copied, visit):
    _, study = studies.ablate(open_workspace(copied), ["nms"])
    for file in (study / "report.html", copied / "results/report.html"):
        page = visit(file)
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert "synthetic" in page.inner_text(".notes")
    for part in ("Proposal recall by IoU", "Cached negatives", "pool5 units", "Largest misses"):
        assert part in page.inner_text("main")
    assert open_workspace(copied).run.key("features") in page.inner_text("main")


def test_workspaces_devkit_folders_and_coco_files_score_alike(finished, tiny, rcnn, tmp_path):
    found = []
    for category, file in enumerate(sorted((finished / "results/detections").iterdir()), start=1):
        for id, *numbers in map(str.split, file.read_text().splitlines()):
            score, x1, y1, x2, y2 = map(float, numbers)
            bbox = [x1 - 1, y1 - 1, x2 - x1 + 1, y2 - y1 + 1]
            found.append({"image_id": id, "category_id": category, "score": score, "bbox": bbox})
    runs = finished, finished / "results/detections", write(tmp_path / "coco.json", found)
    printed = rcnn("evaluate", *runs, "--data", tiny["data.path"], "--out", tmp_path, "--json")
    metrics = json.loads((finished / "results/metrics.json").read_text())
    scores = [(run["name"], run["map"], run["ap"]) for run in json.loads(printed.out)["runs"]]
    assert scores == [
        (n, metrics["map"], metrics["ap"]) for n in ("workspace", "detections", "coco")
    ]


def test_a_bad_run_is_named_and_the_others_are_reported(finished, fresh, rcnn, tmp_path):
    write(tmp_path / "broken/comp4_det_test_star.txt", "synthetic_0019 nan 1 1 5 5\n")
    runs = finished, tmp_path / "broken", tmp_path / "absent", fresh()
    printed = rcnn("evaluate", *runs, "--out", tmp_path / "out", "--json")
    result = json.loads(printed.out)
    assert printed.code == 1
    assert [run["name"] for run in result["runs"]] == ["workspace"]
    assert list(result["failures"]) == ["broken", "absent", "fresh"]
    assert "line 1" in (tmp_path / "out/report.html").read_text()


def test_a_workspace_on_other_images_is_not_scored_as_if_it_had_missed_them(
    copied, finished, update
):
    set_params(copied, {"data.max_test_images": 3})
    update(copied)
    assert "other images" in compare([finished, copied]).failures["copied"]


def test_a_stale_workspace_is_marked(copied):
    assert not any("out of date" in note for note in compare([copied]).notes)
    set_params(copied, {"svm.c": 1})
    assert "copied is out of date" in compare([copied]).notes[-1]


def test_coco_numbers_count_classes_that_the_test_split_lacks(tmp_path):
    data = voc_folder(tmp_path / "data", test=["000007"], xml=voc_xml(voc_object("dog")))
    write(data / "Annotations/a.xml", voc_xml(voc_object("cat")))
    found = [{"image_id": 7, "category_id": 2, "score": 1, "bbox": [10, 20, 40, 40]}]
    assert compare([write(tmp_path / "found.json", found)], data).runs[0].map == 1


def test_a_units_top_regions_are_its_strongest_in_the_cache(copied, rcnn):
    run = open_workspace(copied).run
    grid = run.result(Network).grid
    images = list(read_regions(run, split_of(run).scored, ["pool5"]))
    values = np.vstack([each.features["pool5"].decode() for each in images]).reshape(-1, *grid)
    channel = values[:, :, 0, 2].max(axis=0).argmax()
    [responses] = top_regions(images, grid, [Unit(channel, 0, 2)])
    assert responses[0].activation == pytest.approx(
        values[:, channel, 0, 2].max() / values[:, channel].max()
    )
    assert np.array_equal(
        responses[0].box, np.vstack([e.boxes for e in images])[values[:, channel, 0, 2].argmax()]
    )
    assert rcnn("units", 5, "--cell", 0, 2, "-C", copied).out.strip().endswith("5-0-2.jpg")
    assert "no unit (9999, 1, 1)" in rcnn("units", 9999, "-C", copied).err
