"""These check that the contenders do the same work. How fast they are is no test's business."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from rcnn.experiments.benchmarks.plain_network import aligned, resized
from rcnn.experiments.benchmarks.suite import BENCHMARKS, bench
from rcnn.experiments.benchmarks.timing import Turns
from rcnn.experiments.creation import init_workspace
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline.features.backbones.from_timm import TimmBackbone
from rcnn.pipeline.features.warp import Warp
from rcnn.stages.params import keys_of
from support import outcome, scored_map
from torchvision.models import detection

OF_SUCCESSORS = ["trunk", "step", "rival"]


def test_every_benchmark_runs_and_leaves_the_results_alone(
    copied, finished, tiny, rcnn, monkeypatch
):
    quickest = [detection.fasterrcnn_mobilenet_v3_large_320_fpn]
    monkeypatch.setattr("rcnn.experiments.benchmarks.detector._BASELINES", quickest)
    monkeypatch.setattr("rcnn.experiments.benchmarks.cold._TURNS", 1)
    monkeypatch.setattr("rcnn.experiments.benchmarks.coco._TURNS", 1)
    annotations = Path(tiny["data.path"], "Annotations")
    names = [name for name in BENCHMARKS if name not in OF_SUCCESSORS]
    printed = json.loads(rcnn("bench", *names, "--images", 2, "--json", "-C", copied).out)
    rows = {row["work"].partition(",")[0]: row for row in printed["results"]}
    assert (list(rows), printed["not_measured"]) == (names, {})
    sizes = [file.stat().st_size for file in copied.glob("artifacts/features/[cfp][co]*/*.h5")]
    objects = sum(f.read_text().count("<object>") for f in sorted(annotations.iterdir())[:13])
    assert rows["cache"]["ours"] == pytest.approx(sum(sizes) / (20 * 40 + objects))
    assert float(rows["scoring"]["note"].split()[-1]) < 1e-12
    assert float(rows["mining"]["note"].split()[1].rstrip("%")) < 1
    assert rows["precision"]["ours"] == pytest.approx(rows["precision"]["theirs"], abs=5)
    gaps = [row["note"].split()[-1] for row in printed["results"] if "from arrays" in row["work"]]
    assert max(map(float, gaps)) < 1e-6
    [traffic] = (row["ours"] for row in printed["results"] if "the warp" in row["work"])
    assert 64**2 * 3 * 2 < traffic < 3e6
    assert outcome(copied) == outcome(finished)


def test_the_successors_benchmarks_score_the_workspaces_own_model(tiny, tmp_path, monkeypatch):
    settings = {key: value for key, value in tiny.items() if key in keys_of("faster")}
    small = {"maps.size": 96, "train.epochs": 3, "train.width": 16, "data.max_test_images": 3}
    workspace = init_workspace(tmp_path / "faster", "faster", settings | small)
    assert "call `rcnn run` first" in bench(workspace, ["trunk"])[1]["trunk"]
    workspace.update("evaluate")
    monkeypatch.setattr(TimmBackbone, "download", lambda backbone: backbone.net.state_dict())
    monkeypatch.setattr("rcnn.experiments.benchmarks.step._STEPS", 2)
    results, failures = bench(workspace, OF_SUCCESSORS, images=3)
    assert ([each.unit for each in results], failures) == (["s", "s", "mAP", "s", "s", "mAP"], {})
    expected = 100 * scored_map(workspace.folder)
    assert [results[2].ours, results[5].ours] == pytest.approx([expected] * 2)


def test_bench_prints_ratios_and_names_its_benchmarks(copied, rcnn):
    printed = rcnn("bench", "cache", "scoring", "--images", 1, "-C", copied).out
    assert all(part in printed for part in ("GFLOP/s", "float32 pool5", "x; turns from", "peak"))
    assert "the benchmarks are search, features" in rcnn("bench", "serch", "-C", copied).err


def test_bench_builds_only_what_it_needs_and_says_what_it_cannot_measure(fresh):
    workspace = open_workspace(fresh({"finetune.iterations": 70_000}))
    results, failures = bench(workspace, ["cache"], images=3)
    assert (len(results), failures) == (1, {})
    assert not workspace.run.is_built("proposals")


def test_a_ratio_and_its_spread_come_from_each_contenders_own_time(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])

    def taking(seconds):
        return lambda turn: clock.__setitem__(0, clock[0] + seconds[turn])

    result = Turns(range(3), taking([1, 2, 3]), taking([4, 6, 20])).result("work", "other", limit=1)
    assert (result.ours, result.theirs, result.ratio, result.share_of_limit) == (2, 10, 5, 0.5)
    assert result.spread == pytest.approx((3.2, 6.133), abs=0.001)  # of 3, 4 and 20 / 3


def test_contenders_take_turns():
    calls = []
    turns = Turns("ab", lambda each: calls.append(each), lambda each: calls.append(each.upper()))
    assert (calls, turns.seconds.shape) == (list("aAbB"), (2, 2))


@pytest.mark.parametrize("crops", [resized, aligned])
def test_the_baselines_warp_what_we_warp(crops):
    y, x = np.mgrid[:200, :200]
    image = np.stack([x, y, (x + y) // 2], axis=2).astype(np.uint8)
    boxes = np.array([[40, 50, 120, 90], [60, 60, 100, 160.0]])
    warp = Warp(64, 4, "warp", (0.4,) * 3, (0.25,) * 3)
    ours = warp.of_image(image, boxes)
    [theirs] = crops(image, boxes, warp, torch.device("cpu"))
    assert (ours - theirs).abs().max() * 0.25 * 255 < 2  # grey levels, which here are pixels
