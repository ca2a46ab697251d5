"""A user's own files are never deleted, overwritten, hidden from git or committed."""

import json
import shutil
from pathlib import Path

import pytest
from rcnn.experiments.creation import init_workspace
from rcnn.pipeline import Detector, RcnnError
from support import call, picture, set_params, write

COMMIT = "git -c user.name=u -c user.email=u@invalid commit -q"


def test_init_commits_only_its_own_files_and_turns_analytics_off(fresh, tmp_path):
    for name in ("notes.md", ".gitignore"):
        write(tmp_path / "fresh" / name, "mine")
    folder = fresh()
    committed = call(folder, "git ls-files").split()
    assert committed == [".dvc/.gitignore", ".dvc/config", ".dvcignore", "dvc.yaml", "params.yaml"]
    assert (folder / ".gitignore").read_text().startswith("mine\n")
    assert call(folder, "dvc config core.analytics").strip() == "false"


def test_init_leaves_a_dvc_project_without_git_as_it_is(fresh, tmp_path):
    write(tmp_path / "fresh/.dvc/config", "[core]\n    no_scm = True\n")
    write(tmp_path / "fresh/.dvc/config.local", "password")
    folder = fresh()
    assert not (folder / ".git").exists()
    assert (folder / ".dvc/config").read_text() == "[core]\n    no_scm = True\n"


@pytest.mark.parametrize("name", ["project", "project/below"])
def test_init_commits_nothing_in_a_repository_that_is_there(fresh, tmp_path, name):
    project = write(tmp_path / "project/.gitignore", "*.yaml\n").parent
    write(project / "wip.py", "")
    call(project, f"git init -q && git add .gitignore && {COMMIT} -m mine && git add wip.py")
    assert call(fresh(name=name), "git log --format=%s") == "mine\n"
    assert call(project, "git diff --cached --name-only") == "wip.py\n"


def test_a_workspace_in_an_ignored_folder_gets_a_repository_of_its_own(fresh, tmp_path):
    call(write(tmp_path / ".gitignore", "/fresh/\n").parent, "git init -q")
    assert call(fresh(), "git log --format=%s") == "Start a classic-rcnn workspace\n"


def test_init_refuses_a_folder_in_which_a_manifests_name_is_taken(tiny, tmp_path):
    mine = write(tmp_path / "artifacts/features.json", '{"mine": 1}')
    with pytest.raises(RcnnError, match=r"features\.json exists already"):
        init_workspace(tmp_path, "quick", tiny)
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [mine]


def test_git_sees_the_users_files_and_only_our_small_ones(copied, rcnn):
    mine = ["artifacts/mine.json", "artifacts/a/b/c.h5", "results/notes.md", "studies/notes.md"]
    mine += ["results/splits/hard.txt", "data/VOC_notes.txt", "scenes/a.jpg"]
    for name in mine:
        write(copied / name, "mine")
    for command in (("run",), ("ablate", "detect.nms_iou=0.5"), ("units", 1)):
        assert rcnn(*command, "-C", copied).code == 0
    plots = [f"results/plots/{n}.csv" for n in ("ap", "finetune", "mining", "precision_recall")]
    seen = call(copied, "git ls-files --others --exclude-standard").split()
    assert set(seen) == {*mine, *plots, "results/metrics.json", "results/summary.json"}


def test_a_run_removes_only_the_files_that_it_wrote(copied, update):
    names = "splits/hard.txt", "detections/NOTES.txt", "detections/comp4_det_test_mine.txt"
    mine = [write(copied / "results" / name, "mine") for name in (*names, "outdated/mine.txt")]
    set_params(copied, {"evaluate.split": "validation"})
    update(copied, "report")
    assert [file.read_text() for file in mine] == ["mine"] * 4
    assert list(copied.glob("results/**/comp4_det_test_*")) == [mine[2]]


def test_a_file_of_the_users_under_one_of_our_names_is_moved_and_not_replaced(fresh, update):
    write((folder := fresh()) / "results/summary.json", "mine")
    update(folder)
    assert [file.read_text() for file in (folder / "results/earlier-1").iterdir()] == ["mine"]


def test_results_that_have_lost_their_manifests_are_not_mixed_with_new_ones(copied, update):
    shutil.rmtree(copied / "artifacts")
    set_params(copied, {"evaluate.split": "validation"})
    update(copied)
    assert {file.name.split("_")[2] for file in copied.glob("results/detections/*")} == {"val"}
    assert (copied / "results/earlier-1/report.html").exists()


def test_pulled_weights_outlive_a_change_of_parameters(fresh, update):
    update(folder := fresh({"finetune.iterations": 2}), "finetune")
    shutil.rmtree(folder / "artifacts/finetune")  # as after `dvc pull`
    for iterations, work in ((0, ["finetune"]), (2, [])):
        set_params(folder, {"finetune.iterations": iterations})
        assert update(folder, "finetune") == work


def test_a_manifest_cannot_point_outside_the_results(copied, update):
    manifest = json.loads((copied / "artifacts/svm.json").read_text())
    write(
        copied / "artifacts/svm.json", manifest | {"outputs": {"../mine": "0"}, "fingerprint": ""}
    )
    mine = write(copied / "mine", "mine")
    update(copied)
    assert mine.read_text() == "mine"


def test_evaluate_replaces_only_its_own_unedited_files(finished, rcnn, tmp_path):
    def evaluate(*options):
        return rcnn("evaluate", finished, "--out", tmp_path, *options)

    mine = write(tmp_path / "results.tex", "mine")
    assert "has results.tex, which rcnn did not write" in evaluate().err
    assert list(tmp_path.iterdir()) == [mine]
    mine.unlink()
    assert (evaluate().code, evaluate("--match-iou", 0.7).code) == (0, 0)
    write(mine, edited := mine.read_text() + "% mine")
    assert (evaluate().code, mine.read_text()) == (1, edited)


@pytest.fixture
def detect(finished, rcnn, tmp_path):
    model = finished / "results/model.safetensors"
    for seed, name in enumerate(("day1/a.jpg", "day1/b.jpg", "day2/a.jpg")):
        write(tmp_path / name, picture(seed=seed))
    return lambda day: rcnn("detect", model, tmp_path / day, "--out", tmp_path / "out")


def listed_and_drawn(folder):
    images = json.loads((folder / "detections.json").read_text())["images"]
    assert [each["drawing"] for each in images] == sorted(f.name for f in folder.glob("*.jpg"))
    return ["/".join(Path(each["file"]).parts[-2:]) for each in images]


def test_a_second_detect_keeps_the_firsts_output_apart(detect, tmp_path):
    out = tmp_path / "out"
    mine = write(out / "notes.txt", "mine")
    for day in ("day1", "day2", "day2"):
        assert detect(day).code == 0
    assert listed_and_drawn(out) == ["day2/a.jpg"]
    assert listed_and_drawn(out / "earlier-1") == ["day1/a.jpg", "day1/b.jpg"]
    assert (mine.exists(), (out / "earlier-2").exists()) == (True, False)


def test_detect_refuses_a_file_of_the_users_under_its_name(detect, tmp_path):
    mine = write(tmp_path / "out/detections.json", '{"images": ["mine"]}')
    assert "rcnn did not write" in detect("day1").err
    assert mine.read_text() == '{"images": ["mine"]}'


def test_an_interrupted_detect_keeps_what_it_found(detect, tmp_path, monkeypatch):
    draw, calls = Detector.draw, []

    def draw_once(*arguments):
        if calls:
            raise KeyboardInterrupt
        calls.append(1)
        return draw(*arguments)

    monkeypatch.setattr(Detector, "draw", draw_once)
    assert detect("day1").code == 130
    assert listed_and_drawn(tmp_path / "out") == ["day1/a.jpg"]


def test_detect_passes_over_no_photograph_in_silence(finished, rcnn, tmp_path):
    picture().save(tmp_path / "a.jfif")
    write(tmp_path / "b.HEIC", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    model, out = finished / "results/model.safetensors", tmp_path / "out"
    found = json.loads(rcnn("detect", model, tmp_path, "--out", out, "--json").out)
    assert [each["file"] for each in found["images"]] == [str(tmp_path / "a.jfif")]
    assert list(found["failures"]) == [str(tmp_path / "b.HEIC")]
