import csv
import json

import numpy as np
import pytest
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


def test_awkward_names_stay_text_and_inside_the_folder(awkward, rcnn, tmp_path):
    before, out = set(tmp_path.rglob("*")), tmp_path / "out"
    assert rcnn("evaluate", *awkward).code == 0
    assert {path.parent for path in set(tmp_path.rglob("*")) - before - {out}} == {
        out,
        out / "charts",
        out / "report-pictures",
    }
    with (out / "results.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header[4:] == ["../x", "<script>", "'=1+1", "a_b&c"]
    assert [row[:2] for row in rows][2:] == [["'=1+1", "0.75"], ["a_b&c", "1.0"]]
    latex = (out / "results.tex").read_text()
    assert r"& ../x & \textless{}script\textgreater{} & =1+1 & a\_b\&c \\" in latex
    assert r"| ../x | &lt;script&gt; | =1+1 | a\_b&amp;c |" in (out / "results.md").read_text()
    assert (out / "report.html").read_text().count("<script>") == 1


def test_awkward_names_stay_text_in_the_browser(awkward, rcnn, visit, tmp_path):
    rcnn("evaluate", *awkward)
    page = visit(tmp_path / "out/report.html")
    assert page.locator(".gallery h3").all_inner_texts() == ["$x$", *NAMES[1:]]
    page.select_option("#class", label="<script>")
    assert page.inner_text("figure[data-class]:visible > figcaption").endswith(": <script>")
    page.locator(".pictures button").first.click()
    assert page.inner_text("#reasons b") == "<script> missed"


def test_a_workspaces_pages_hold_every_part(copied, visit):
    _, study = studies.ablate(open_workspace(copied), ["nms"])
    for file in (study / "report.html", copied / "results/report.html"):
        page = visit(file)
        assert "synthetic" in page.inner_text(".notes")
        assert " on scenes" in page.title()
    for part in ("Proposal recall by IoU", "Cached negatives", "pool5 units", "Confusion in"):
        assert part in page.inner_text("main")
    assert open_workspace(copied).run.key("features") in page.inner_text("main")
    assert not {"0 s", "0.0 s"} & set(page.locator("details td").all_inner_texts())


def test_a_second_report_removes_what_it_outdates_and_nothing_else(awkward, rcnn, tmp_path):
    rcnn("evaluate", *awkward)
    charts = tmp_path / "out/charts"
    edited, own = write(charts / "confusion-in-x.svg", "mine"), write(charts / "own.pdf", "mine")
    assert rcnn("evaluate", *awkward).code == 1
    assert rcnn("evaluate", *awkward, "--no-page").code == 0
    assert set(charts.iterdir()) == {edited, own}
    assert not [*(tmp_path / "out").glob("report*/*"), *(tmp_path / "out").glob("*.html")]
    (tmp_path / "out/.rcnn-evaluate.json").unlink()  # as `cp out/* elsewhere` would
    write(tmp_path / "out/results.tex", "mine")
    assert "results.tex" in rcnn("evaluate", *awkward, "--no-page").err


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
