import csv
import json
from dataclasses import replace

import pytest
from rcnn.experiments import ablation, studies
from rcnn.experiments.paper import published
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import RcnnError
from rcnn.stages import svm
from rcnn.stages.engine.cleaning import clean
from rcnn.stages.results.reading import (
    dataset_of,
    split_of,
)
from rcnn.stages.results.records import FeatureIndex
from support import outcome, set_params


def ablate(folder, *specs, **options):
    return studies.ablate(open_workspace(folder), specs, **options)


def test_the_default_study(copied, fresh, update, network_regions, monkeypatch):
    before, reads, read = outcome(copied), [], svm.read_regions
    monkeypatch.setattr(svm, "read_regions", lambda *a: reads.append(a) or read(*a))
    study, folder = ablate(copied)
    assert [p.changes["svm.negative_iou"] for p in study.points] == [0, 0.1, 0.2, 0.3, 0.4, 0.5]
    assert network_regions == []
    assert len(reads) == 1 + study.runs[0].params.svm.passes  # for all eleven sets of SVMs
    assert outcome(copied) == before
    assert study.points[3].test.interval == (0, 0)

    with (folder / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["test_map"]) for row in rows] == [p.test.map for p in study.points]
    assert len(json.loads((folder / "results.json").read_text())["points"]) == 6
    assert "cost it 5 points" in (folder / "report.html").read_text()
    assert clean(open_workspace(copied)).files == []

    alone = fresh({"svm.negative_iou": 0.1})
    update(alone)
    metrics = json.loads((alone / "results/metrics.json").read_text())
    assert (study.points[1].test.map, study.points[1].test.ap) == (metrics["map"], metrics["ap"])


def test_a_second_study_reuses_the_first(copied, monkeypatch):
    first, folder = ablate(copied, "svm.negative_iou=0.1,0.5")
    monkeypatch.setattr(svm, "train_svms", None)
    second, other_folder = ablate(copied, "svm.negative_iou=0.5")
    assert second.points[-1].test == first.points[-1].test
    assert other_folder != folder


def test_validation_chooses_and_test_does_not(copied, monkeypatch):
    score = ablation._score

    def opposed(run, base):
        sign = 1 if run.params.evaluate.split == "test" else -1
        return replace(score(run, base), map=0.5 + sign * run.params.detect.nms_iou / 2)

    monkeypatch.setattr(ablation, "_score", opposed)
    study, _ = ablate(copied, "detect.nms_iou=0.1,0.6")
    assert [point.is_chosen for point in study.points] == [True, False, False]
    validation = study.runs[0]
    trained, scored = (
        {s.id for s in p} for p in (split_of(validation).training, split_of(validation).scored)
    )
    assert not trained & scored
    assert trained | scored == {each.id for each in dataset_of(validation).train}


def test_the_matching_threshold_is_swept_but_never_chosen(copied):
    study, _ = ablate(copied, "evaluate.match_iou=0.1,0.9")
    assert study.points[0].test.map > study.points[2].test.map
    assert not any(point.is_chosen for point in study.points)
    grid, _ = ablate(copied, "evaluate.match_iou=0.1", "detect.nms_iou=0.6", grid=True)
    assert len(grid.points) == 4
    assert [p.changes["evaluate.match_iou"] for p in grid.points if p.is_chosen] == [0.5]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("svm.nope=1", "svm.nope"),
        ("svm.c=1,-1", "svm.c is -1"),
        ("x", "nor a study"),
        ("finetune", "no effect"),
    ],
)
def test_a_bad_study_is_refused(copied, spec, message):
    with pytest.raises(RcnnError, match=message):
        ablate(copied, spec)


def test_the_table_sends_each_region_through_each_network_once(fresh, network_regions):
    workspace = open_workspace(fresh({"finetune.iterations": 2}))
    study, folder = studies.table(workspace)
    assert [row.name for row in study.rows] == ["pool5", "fc7", "FT pool5", "FT fc7", "FT fc7 BB"]
    assert all(row.map is not None for row in study.rows)
    assert sum(network_regions) == 2 * study.runs[0].result(FeatureIndex).regions
    for name in ("report.html", "results.md", "results.tex"):
        assert "not a reproduction" in (folder / name).read_text()
    assert "finetune.iterations is 2; the paper's is 70000." in study.departures
    assert not workspace.results.exists()


def test_the_table_needs_fine_tuning(copied):
    set_params(copied, {"finetune.iterations": 0})
    with pytest.raises(RcnnError, match=r"finetune\.iterations"):
        studies.table(open_workspace(copied))


@pytest.mark.parametrize(
    "row", ["pool5", "fc6", "fc7", "FT pool5", "FT fc6", "FT fc7", "FT fc7 BB"]
)
def test_published_rows_add_up(row):
    *by_class, mean = published("alexnet", row)
    assert sum(by_class) / 20 == pytest.approx(mean, abs=0.001)
