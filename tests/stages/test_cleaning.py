import shutil
from pathlib import Path

import pytest
from rcnn.cache.store import Store
from rcnn.experiments import studies
from rcnn.experiments.workspaces import open_workspace
from rcnn.stages.engine import supervisor
from rcnn.stages.engine.cleaning import clean
from rcnn.stages.results.calibrating import twin_of
from support import set_params, write


def test_clean_removes_what_nothing_uses_and_nothing_else(copied, update):
    old = open_workspace(copied).run
    set_params(copied, {"svm.c": 0.5})
    update(copied, "report")
    mine = [write(copied / f"artifacts/svm/result/{n}", "mine") for n in ("a.h5", ".a.partial")]
    mine.append(write(copied / "results/.a.partial", "mine"))
    stages = "svm", "detect", "evaluate", "report"
    expected = {old.store.path(name) for stage in stages for name in old.artefacts(stage)}
    twin = twin_of(old)
    expected |= {old.store.path(name) for stage in stages[:2] for name in twin.artefacts(stage)}
    expected.add(write(copied / f"artifacts/svm/result/.{'0' * 32}.partial", "what a kill leaves"))
    assert set(clean(open_workspace(copied), dry_run=True).files) == expected
    assert set(clean(open_workspace(copied)).files) == expected
    assert all(file.exists() for file in mine)
    assert not any(file.exists() for file in expected)
    assert update(copied, "report") == []


def test_workspaces_share_a_store_and_clean_spares_the_other(copied, fresh, update, monkeypatch):
    update(copied)
    monkeypatch.setenv("RCNN_STORE", str(copied / "artifacts"))
    guest = fresh({"svm.c": 0.5})
    assert update(guest) == ["svm", "detect", "evaluate"]
    assert clean(open_workspace(guest)).files == clean(open_workspace(copied)).files == []


def interrupt_after_saving(monkeypatch, kind):
    save = Store.save

    def interrupted(store, name, artefact):
        save(store, name, artefact)
        if name.startswith(kind):
            raise KeyboardInterrupt

    monkeypatch.setattr(Store, "save", interrupted)


def test_a_checkpoint_outlives_changes_to_the_data_until_it_is_given_up(
    fresh, tiny, tmp_path, update, monkeypatch
):
    data = Path(shutil.copytree(tiny["data.path"], tmp_path / "data"))
    folder = fresh({"data.path": str(data), "finetune.iterations": 100})
    monkeypatch.setattr(supervisor, "CHECKPOINT_SECONDS", 0)
    interrupt_after_saving(monkeypatch, "finetune/checkpoint")
    with pytest.raises(KeyboardInterrupt):
        update(folder)

    data.rename(tmp_path / "away")
    offline = clean(open_workspace(folder), unfinished=True)
    assert (offline.files, "data does not exist" in offline.notes[0]) == ([], True)
    (tmp_path / "away").rename(data)
    write(data / "README.txt", "hello")
    update(folder, "prepare")
    changed = clean(open_workspace(folder))
    assert (changed.files, "of unfinished work" in changed.notes[0]) == ([], True)
    assert any(folder.glob("artifacts/finetune/checkpoint/*"))
    clean(open_workspace(folder), unfinished=True)
    assert not any(folder.glob("artifacts/finetune/checkpoint/*"))


def test_an_unfinished_study_is_kept(copied, monkeypatch, network_regions):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after_saving(patch, "svm/result")
        studies.ablate(open_workspace(copied), ["warp.context=0"])
    assert clean(open_workspace(copied)).files == []
    network_regions.clear()
    studies.ablate(open_workspace(copied), ["warp.context=0"])
    assert network_regions == []
    assert clean(open_workspace(copied)).notes == []


def test_a_dvc_experiment_is_kept_between_its_stages(copied, update, monkeypatch):
    temporary = copied / ".dvc/tmp/exps/standalone/tmp1"
    write(temporary / "params.yaml", (copied / "params.yaml").read_text())
    set_params(temporary, {"svm.c": 0.5})
    with monkeypatch.context() as patch:
        patch.setenv("DVC_ROOT", str(copied))
        assert update(temporary, "svm") == ["svm"]
    assert clean(open_workspace(copied)).files == []
    shutil.rmtree(temporary)
    assert [file.parts[-3] for file in clean(open_workspace(copied)).files] == ["svm"]


def test_nothing_goes_while_a_manifest_cannot_be_read(copied):
    _, study = studies.ablate(open_workspace(copied), ["detect.nms_iou=0.5"])
    write(study / "manifest.json", "{")
    cleaned = clean(open_workspace(copied))
    assert (cleaned.files, "manifest.json is damaged" in cleaned.notes[0]) == ([], True)


def test_unfinished_work_of_the_present_parameters_can_be_given_up(fresh, update, monkeypatch):
    folder = fresh({"finetune.iterations": 100})
    monkeypatch.setattr(supervisor, "CHECKPOINT_SECONDS", 0)
    interrupt_after_saving(monkeypatch, "finetune/checkpoint")
    with pytest.raises(KeyboardInterrupt):
        update(folder)
    clean(open_workspace(folder))
    [checkpoint] = folder.glob("artifacts/finetune/checkpoint/*")
    assert checkpoint in clean(open_workspace(folder), unfinished=True).files
