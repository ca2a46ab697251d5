"""After any fault, running again ends with the results of an undisturbed run."""

import errno
import fcntl
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from rcnn.cache import sharding
from rcnn.cache.store import Store
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import RcnnError
from rcnn.stages.engine import supervisor
from rcnn.stages.engine.cleaning import clean
from rcnn.stages.results.records import FeatureIndex
from support import interrupt_after_step_3, outcome, set_params, start_rcnn, write


class Killed(BaseException):
    pass


# The command, in a process that is sent SIGKILL just before its so-manyth rename to such a path.
KILLED_AT = """
import os, signal, sys
from rcnn.cli.main import main

part, renames = sys.argv.pop(1), [int(sys.argv.pop(1))]

def watch(event, arguments):
    if event == "os.rename" and part in str(arguments[1]):
        renames[0] -= 1
        if not renames[0]:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(watch)
main()
"""


def kill_at(folder, part, renames):
    command = [sys.executable, "-c", KILLED_AT, part, str(renames), "run", "evaluate", "-C", folder]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL


def test_real_kills(fresh, finished, update):
    folder = fresh()
    for part in ("artifacts/proposals/boxes", "artifacts/features/fc7", "results/detections"):
        kill_at(folder, part, 2)
        assert any((folder / part).glob(".*.partial"))
    update(folder, "report")
    assert outcome(folder) == outcome(finished)


@pytest.mark.parametrize(
    ("part", "renames", "whose"),
    [
        ("artifacts/detect/boxes", 1, "old"),
        ("results/outdated", 11, "old"),
        ("results/detections", 2, "new"),
    ],
)
def test_a_kill_never_leaves_results_of_two_runs(copied, fresh, update, part, renames, whose):
    change = {"svm.negative_iou": 0.1}
    update(other := fresh(change))
    runs = {"old": outcome(copied), "new": outcome(other)}
    set_params(copied, change)
    kill_at(copied, part, renames)
    left = {name: data for name, data in outcome(copied).items() if name in runs["old"]}
    assert left.items() <= runs[whose].items()
    assert (left == runs["old"]) == part.startswith("artifacts")
    models = copied.glob("results/**/model.safetensors")
    assert runs["old"][Path("results/model.safetensors")] in map(Path.read_bytes, models)
    update(copied, "report")
    assert outcome(copied) == runs["new"]


def test_a_run_that_ends_early_sets_the_later_results_aside(copied, update):
    page = (copied / "results/report.html").read_bytes()
    set_params(copied, {"detect.nms_iou": 0.6})
    update(copied, "evaluate")
    assert not (copied / "results/report.html").exists()
    assert (copied / "results/outdated/report.html").read_bytes() == page
    assert len([*copied.glob("results/outdated/report-pictures/*")]) == 7
    update(copied, "report")
    assert not (copied / "results/outdated").exists()


def test_features_resume_where_they_stopped(fresh, finished, update, network_regions, monkeypatch):
    monkeypatch.setattr(sharding, "REGIONS_A_SHARD", 80)
    folder, save = fresh(), Store.save

    def save_a_few(store, name, artefact):
        if name.startswith("features") and len(network_regions) > 14:
            raise Killed
        save(store, name, artefact)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Store, "save", save_a_few)
        update(folder)
    assert clean(open_workspace(folder)).files == []
    network_regions.clear()
    update(folder)
    assert 0 < len(network_regions) < 15
    assert outcome(folder) == outcome(finished)


def test_fine_tuning_resumes_from_its_checkpoint(fresh, update, monkeypatch, caplog):
    whole, broken = (fresh({"finetune.iterations": 6}, name) for name in ("whole", "broken"))
    update(whole)
    monkeypatch.setattr(supervisor, "CHECKPOINT_SECONDS", 0)  # The resumed run saves some too.
    with monkeypatch.context() as patch, pytest.raises(Killed):
        interrupt_after_step_3(patch, Killed)
        update(broken)
    clean(open_workspace(broken))
    with caplog.at_level("INFO", "rcnn"):
        update(broken)
    assert "resuming at step 3" in caplog.text
    assert outcome(broken) == outcome(whole)
    assert not any(broken.glob("artifacts/finetune/checkpoint/*"))


def test_a_disk_that_keeps_filling(fresh, finished, rcnn, monkeypatch):
    folder, rng, write_bytes = fresh(), random.Random(0), Path.write_bytes

    def sometimes_full(path, content):
        if rng.random() < 0.05:
            write_bytes(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", sometimes_full)
    failures = 0
    while (attempt := rcnn("run", "evaluate", "-C", folder)).code:
        failures += 1
        assert "No space left on device. Free some space" in attempt.err
        assert failures < 50
    assert failures > 1
    assert outcome(folder) == outcome(finished)


def test_work_that_the_disk_cannot_hold_is_refused(fresh, update, monkeypatch):
    folder = fresh()
    update(folder, "finetune")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(RcnnError, match=r"features needs about .* kB .* 100\.0 kB free"):
        update(folder)


@pytest.mark.parametrize("kind", ["features/fc7", "proposals/boxes", "finetune/weights"])
def test_a_damaged_shard_is_named_and_rebuilt_once_it_is_needed(copied, update, caplog, kind):
    run = open_workspace(copied).run
    # The last is of test images, if it is of any: only those are read again.
    name = [each for each in run.record(kind.partition("/")[0]).shards if kind in each][-1]
    victim, whole = run.store.path(name), run.store.load(name).arrays
    victim.write_bytes(victim.read_bytes()[:-100] + b"x" * 100)
    assert update(copied) == []
    set_params(copied, {"detect.nms_iou": 0.5})
    assert set(update(copied)) == {kind.partition("/")[0], "detect", "evaluate"}
    assert f"{victim} is damaged" in caplog.text
    np.testing.assert_equal(open_workspace(copied).store.load(name).arrays, whole)


def test_a_damaged_result_comes_back_from_its_carried_copy(copied, finished, update, caplog):
    run = open_workspace(copied).run
    victim = run.store.path(run.name("svm"))
    victim.write_bytes(victim.read_bytes()[:-100] + b"x" * 100)
    assert update(copied) == []
    assert f"{victim} is damaged" in caplog.text
    assert outcome(copied) == outcome(finished)


def test_damage_that_only_reading_finds_is_rebuilt(copied, finished, update, caplog):
    run = open_workspace(copied).run
    victim = run.store.path(run.result(FeatureIndex).index[0].layers["fc7"])
    spoilt = write(copied / "spoilt", victim.read_bytes()[:-100] + b"x" * 100)
    shutil.copystat(victim, spoilt)
    spoilt.replace(victim)
    for folder in ("artifacts/svm", "artifacts/carried/svm"):
        shutil.rmtree(copied / folder)
    assert update(copied) == ["features", "svm"]
    assert f"{victim} is damaged" in caplog.text
    assert outcome(copied) == outcome(finished)


def test_damaged_results_and_manifests_are_written_again(copied, finished, update):
    for name in ("results/metrics.json", "artifacts/svm.json", "artifacts/.digests.json"):
        write(copied / name, "{")
    (copied / "results/model.safetensors").unlink()
    assert update(copied) == []
    assert outcome(copied) == outcome(finished)


def test_the_second_of_two_runs_waits(fresh, finished):
    folder = fresh()
    processes = [start_rcnn("run", "evaluate", "-C", folder) for _ in range(2)]
    printed = "".join(process.communicate()[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert (printed.count("waiting"), printed.count("features: done")) == (1, 1)
    assert outcome(folder) == outcome(finished)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_filesystem_without_locks(fresh, finished, update, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, "No locks available")

    folder = fresh()
    monkeypatch.setattr(fcntl, "flock", refuse)
    update(folder)
    assert outcome(folder) == outcome(finished)
