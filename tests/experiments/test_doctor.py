"""`rcnn doctor`, and the estimate of a whole run. How true its times are is no test's business."""

import logging
from collections import namedtuple

import pytest
from pretend_gpu import pretending
from rcnn.experiments.creation import init_workspace
from rcnn.experiments.forecast import whole_run
from rcnn.experiments.workspaces import digest_workspace, open_workspace, run_workspace
from rcnn.pipeline import RcnnError
from rcnn.pipeline.features import warp
from rcnn.stages.engine.building import build
from rcnn.stages.params import keys_of
from rcnn.stages.results.extracting import Extraction


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    monkeypatch.setattr("rcnn.experiments.forecast.trial._ENOUGH_SECONDS", 0)


@pytest.fixture
def long_runs(monkeypatch, caplog):
    monkeypatch.setattr(whole_run, "LONG_RUN", 0)
    caplog.set_level(logging.INFO, "rcnn")


def forecast_of(folder):
    run = open_workspace(folder).run
    build([run], "prepare")
    return {cost.stage: cost for cost in whole_run.forecast(run, run.stages).costs}


def test_doctor_names_the_device_tests_it_and_estimates_the_run(fresh, rcnn):
    folder = fresh({"finetune.iterations": 50, "backbone.precision": "auto"})
    with pretending("cuda"):
        done = rcnn("doctor", "-C", folder, "--device", "cuda")
    assert (done.code, done.out.count("passed")) == (0, 3)
    for part in ("cuda:0 (Pretend)", "bfloat16", "driver", "steps a second", "In all, about"):
        assert part in done.out


def test_a_device_that_computes_wrongly_fails_the_self_test(fresh, rcnn, monkeypatch):
    right = warp.grid_sample

    def wrong(images, grid, **options):
        return right(images, -grid if images.is_mps else grid, **options)

    monkeypatch.setattr(warp, "grid_sample", wrong)
    with pretending("mps"):
        done = rcnn("doctor", "-C", fresh(), "--device", "mps")
    assert (done.code, "FAILED" in done.out, "cannot be trusted" in done.err) == (1, True, True)


def test_doctor_needs_no_workspace(tmp_path, rcnn, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = rcnn("doctor")
    assert (done.code, done.out.count("passed"), [*tmp_path.iterdir()]) == (0, 3, [])
    assert rcnn("doctor", "-C", "nowhere").code == 1


@pytest.mark.parametrize(
    ("preset", "changes", "stages"),
    [
        ("quick", {"finetune.iterations": 9, "finetune.scope": "head"}, "finetune features"),
        ("spp", {}, "maps"),
        ("fast", {}, "maps train"),
        ("fast", {"train.scope": "network"}, "train"),
    ],
)
def test_every_kind_of_run_has_an_estimate(tiny, tmp_path, preset, changes, stages):
    known = keys_of("rcnn" if preset == "quick" else preset)
    settings = {k: v for k, v in (tiny | {"maps.size": 96}).items() if k in known}
    costs = forecast_of(init_workspace(tmp_path / "w", preset, settings | changes).folder)
    assert list(costs) == ["proposals", *stages.split(), "detect"]
    assert all(cost.seconds > 0 for cost in costs.values())


def test_the_estimate_of_disk_is_true_and_leaves_out_what_is_done(fresh, update, monkeypatch):
    whole = forecast_of(folder := fresh())["features"].size

    def stop_after_one(run, stage, code, tasks, *rest):
        list(tasks[0]())
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(f"{Extraction.__module__}.fill_shards", stop_after_one)
        update(folder)
    assert 0 < forecast_of(folder)["features"].size < 0.8 * whole
    update(folder)
    store = open_workspace(folder).store
    shards = [store.load(name) for name in store.names("features/[fp][co]*/")]
    assert whole == pytest.approx(sum(a.nbytes for s in shards for a in s.arrays.values()), 0.1)
    assert not any(cost.seconds for cost in forecast_of(folder).values())


def test_a_run_that_the_disk_cannot_hold_is_refused_before_it_starts(fresh, long_runs, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(10_000))
    with pytest.raises(RcnnError, match="this run needs about"):
        run_workspace(workspace := open_workspace(fresh()))
    assert not workspace.store.names("proposals/*/")


def test_a_run_is_announced_once_also_under_dvc(fresh, long_runs, caplog, monkeypatch):
    digest_workspace(workspace := open_workspace(fresh()))
    monkeypatch.setenv("DVC_STAGE", "proposals")
    run_workspace(workspace, "proposals")
    assert caplog.text.count("This run will take about") == 1
