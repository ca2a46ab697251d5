"""After any fault, running again ends with the results of an undisturbed run."""

import errno
import fcntl
import random
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from rcnn.cache.store import Store
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import RcnnError
from rcnn.stages import features, finetune
from rcnn.stages.cleaning import clean
from support import outcome, start_rcnn, write


class Killed(BaseException):
    pass


def kill_once_there_is(process, folder, pattern, delay=0.0):
    while process.poll() is None and not any(folder.glob(pattern)):
        time.sleep(0.002)
    time.sleep(delay)
    process.kill()
    process.communicate()


def test_real_kills(fresh, finished, update):
    folder, rng = fresh(), random.Random(0)
    for pattern in (
        "artifacts/proposals/*/*.h5",
        "artifacts/features/*/*.h5",
        "results/detections",
    ):
        kill_once_there_is(start_rcnn("run", "-C", folder), folder, pattern, rng.uniform(0, 0.02))
    write(folder / "results/.1234.partial", "what a kill in mid-write leaves")
    update(folder, "report")
    assert outcome(folder) == outcome(finished)


def test_features_resume_where_they_stopped(fresh, finished, update, network_regions, monkeypatch):
    monkeypatch.setattr(features, "REGIONS_A_SHARD", 80)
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
    monkeypatch.setattr(finetune, "CHECKPOINT_SECONDS", 0)
    save = Store.save

    def die_at_step_3(store, name, artefact):
        save(store, name, artefact)
        if artefact.arrays.get("step") == 3:
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Store, "save", die_at_step_3)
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
        if rng.random() < 0.12:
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


@pytest.mark.parametrize(
    "kind", ["features/fc7", "proposals/boxes", "finetune/weights", "svm/result"]
)
def test_a_damaged_artefact_is_named_and_rebuilt(copied, finished, update, caplog, kind):
    victim = min((copied / "artifacts" / kind).iterdir())
    victim.write_bytes(victim.read_bytes()[:-100] + b"x" * 100)
    assert update(copied) == [kind.partition("/")[0]]
    assert f"{victim} is damaged" in caplog.text
    assert outcome(copied) == outcome(finished)


def test_damage_that_only_reading_finds_is_rebuilt(copied, finished, update, caplog):
    run = open_workspace(copied).run
    victim = run.store.path(run.result("features").meta["index"][0]["layers"]["fc7"])
    spoilt = write(copied / "spoilt", victim.read_bytes()[:-100] + b"x" * 100)
    shutil.copystat(victim, spoilt)
    spoilt.replace(victim)
    shutil.rmtree(copied / "artifacts/svm")
    assert update(copied) == ["features", "svm"]
    assert f"{victim} is damaged" in caplog.text
    assert outcome(copied) == outcome(finished)


def test_damaged_results_and_manifests_are_written_again(copied, finished, update):
    for name in ("results/metrics.json", "artifacts/svm.json", "artifacts/.digests.json"):
        write(copied / name, "{")
    write(copied / "results/detections/comp4_det_test_gone.txt", "")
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
