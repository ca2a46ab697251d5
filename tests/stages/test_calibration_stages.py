import math

import pytest
from rcnn.experiments.scenes import draw_scenes
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import Detector, RcnnError
from rcnn.pipeline.training import sampling
from rcnn.stages.engine.cleaning import clean
from rcnn.stages.results.calibrating import twin_of
from rcnn.stages.results.reading import dataset_of, split_of
from rcnn.stages.results.records import Network
from support import picture, scored_map, set_params, voc_folder

HEAD = {"finetune.scope": "head", "finetune.width": 16, "finetune.iterations": 3}


def model_of(folder):
    return Detector.load(folder / "results/model.safetensors")


@pytest.mark.parametrize("scope", ["head", "network"])
def test_nothing_that_scores_the_calibration_images_has_trained_on_them(
    scope, fresh, update, monkeypatch, tmp_path
):
    tuned_on = []

    def recorded(ids, *rest):
        training, held_out = sampling.window_pools(ids, *rest)
        tuned_on.append({ids[row] for row in set(training.images.tolist())})
        return training, held_out

    monkeypatch.setattr("rcnn.stages.finetune.window_pools", recorded)
    draw_scenes(tmp_path / "more", 33)
    update(folder := fresh(HEAD | {"finetune.scope": scope, "data.path": str(tmp_path / "more")}))
    twin = twin_of(run := open_workspace(folder).run)
    training, scored = ({each.id for each in part} for part in split_of(twin)[1:])
    assert scored and scored.isdisjoint(training | tuned_on[-1])
    assert scored | training == {each.id for each in dataset_of(run).train}
    is_shared = twin.result(Network).weights == run.result(Network).weights
    assert (len(tuned_on), is_shared) == ((1, True) if scope == "network" else (2, False))


def test_calibration_changes_no_score_and_can_be_left_out(copied, finished, update):
    set_params(copied, {"detect.calibrate": False})
    update(copied)
    assert scored_map(copied) == scored_map(finished)
    with_it, without = (model_of(f)(picture(), threshold=-math.inf) for f in (finished, copied))
    assert with_it == without
    assert {each.confidence for each in without} == {None}
    confidences = [each.confidence for each in with_it]
    assert confidences == sorted(confidences, reverse=True)
    assert 0 <= confidences[-1] < confidences[0] <= 1
    middle = (confidences[2] + confidences[3]) / 2
    assert model_of(finished)(picture(), min_confidence=middle) == with_it[:3]
    with pytest.raises(RcnnError, match="no confidences"):
        model_of(copied)(picture(), min_confidence=0.5)
    with pytest.raises(RcnnError, match="from 0 to 1"):
        model_of(finished)(picture(), min_confidence=80)


def test_cleaning_spares_the_twin(copied):
    clean(open_workspace(copied))
    assert twin_of(open_workspace(copied).run).is_built("detect")


def test_a_dataset_too_small_to_spare_an_image_still_gives_a_model(fresh, update, tmp_path, caplog):
    update(folder := fresh({"data.path": str(voc_folder(tmp_path / "data"))}))
    assert "no confidences" in caplog.text
    assert model_of(folder).model.calibration is None
