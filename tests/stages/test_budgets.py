"""Budgets of proposals, and the rows that a change of budget reuses."""

import numpy as np
import pytest
from rcnn.experiments import studies
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import Detector
from rcnn.stages.engine.cleaning import clean
from rcnn.stages.results.reading import dataset_of, read_regions
from rcnn.stages.results.records import FeatureIndex
from support import set_params

TRAIN, TEST = 13, 7  # images. The finished workspace has 40 proposals for each.


def cached(folder):
    run = open_workspace(folder).run
    return list(
        read_regions(run, [*dataset_of(run).train, *dataset_of(run).test], ["pool5", "fc7"])
    )


@pytest.mark.parametrize(
    ("changes", "budgets", "computed"),
    [
        ({"max_boxes": 10}, (10, 10), 0),
        ({"max_train_boxes": 10}, (10, 40), 0),
        ({"max_boxes": 45}, (45, 45), 5 * (TRAIN + TEST)),
        ({"max_boxes": 45, "max_train_boxes": 10}, (10, 45), 5 * TEST),
        ({"max_boxes": 20, "max_train_boxes": 10, "keep": "by_shape"}, (10, 20), None),
    ],
)
def test_a_new_budget_computes_only_new_rows_and_ends_as_a_fresh_run(
    copied, fresh, update, network_regions, changes, budgets, computed
):
    changes = {f"proposals.{key}": value for key, value in changes.items()}
    clean(open_workspace(copied))  # It must spare the list of what is cached.
    set_params(copied, changes)
    update(copied)
    counts = [len(each.boxes) - each.objects for each in cached(copied)]
    assert counts == [budgets[0]] * TRAIN + [budgets[1]] * TEST
    if computed is None:  # Old and new rows are then mixed in any order.
        assert 0 < sum(network_regions) < sum(counts)
    else:
        assert sum(network_regions) == computed
    assert (
        Detector.load(copied / "results/model.safetensors").model.settings["max_boxes"]
        == budgets[1]
    )

    clean(open_workspace(copied))
    update(new := fresh(changes), "features")
    for ours, theirs in zip(cached(copied), cached(new), strict=True):
        assert np.array_equal(ours.boxes, theirs.boxes)
        for layer, expected in theirs.features.items():
            difference = abs(ours.features[layer].decode() - expected.decode())
            assert (difference <= 1.1 * expected.scale[:, None]).all()


def test_a_study_of_the_budget_costs_its_largest_point(fresh, network_regions):
    workspace = open_workspace(fresh({"proposals.max_boxes": 20}))
    study, _ = studies.ablate(workspace, ["proposals.max_boxes=5,30,10"])
    assert len({point.test.map for point in study.points}) > 1
    assert sum(network_regions) == study.runs[-1].result(FeatureIndex).regions


def test_a_study_says_that_validation_images_keep_their_budget(copied):
    set_params(copied, {"proposals.max_train_boxes": 10})
    study, folder = studies.ablate(open_workspace(copied), ["proposals.max_boxes=5"])
    assert study.points[0].validation.change == 0
    assert "only the test scores follow" in (folder / "report.html").read_text()


def test_a_damaged_donor_is_passed_over(copied, update, network_regions):
    for file in (copied / "artifacts/features/fc7").glob("*.h5"):
        file.write_bytes(file.read_bytes()[:-9])
    set_params(copied, {"proposals.max_boxes": 10})
    update(copied)
    assert len(network_regions) == TRAIN + TEST
