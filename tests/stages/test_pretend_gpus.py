"""Every method on pretend GPUs. This shows placement, copies and waits, and nothing of kernels."""

import logging
from collections import Counter

import numpy as np
import pytest
import torch
from pretend_gpu import in_every_worker, pretending
from rcnn.experiments.creation import init_workspace
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import Detector
from rcnn.pipeline.features.warp import Warp
from rcnn.pipeline.features.warped import WarpedFeatures
from rcnn.pipeline.training.loop import Trainer
from rcnn.stages.machine import Machine
from rcnn.stages.params import keys_of
from rcnn.stages.results.reading import dataset_of, read_detections, read_network
from support import picture, random_boxes, scored_map

SMALL = {"data.max_train_images": 6, "data.max_test_images": 2, "backbone.precision": "auto"}
SMALL |= {"maps.size": 96, "train.epochs": 2, "train.width": 16, "train.batch_size": 2}
SMALL |= {"finetune.iterations": 6, "warp.size": 32, "detect.calibrate": False}
CASES = {
    "rcnn": ("quick", {}),
    "rcnn's head": ("quick", {"finetune.scope": "head", "finetune.width": 8}),
    **{name: (name, {}) for name in ("spp", "fast", "faster", "yolo", "focal")},
    "faster, end to end": ("faster", {"train.scope": "network"}),
}


def workspace_for(case, tiny, folder):
    preset, changes = CASES[case]
    known = keys_of("rcnn" if preset == "quick" else preset)
    settings = {key: value for key, value in (tiny | SMALL).items() if key in known}
    return init_workspace(folder, preset, settings | changes).folder


def counts_by_step(gpu, patch):
    """Leaves out the first step, which uploads constants, and the last, which logs."""
    counts, steps = [], Trainer.steps

    def counted(trainer):
        before = Counter(gpu.counts)
        for loss in steps(trainer):
            if 1 < trainer.step < trainer.schedule.iterations:
                counts.append(gpu.counts - before)
            yield loss
            before = Counter(gpu.counts)

    patch.setattr(Trainer, "steps", counted)
    return counts


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("kind", "cards", "device"), [("cuda", 2, "cuda:1"), ("mps", 1, "mps:0")])
def test_each_method_runs_and_a_step_has_one_upload(
    tiny, tmp_path, monkeypatch, caplog, case, kind, cards, device
):
    folder = workspace_for(case, tiny, tmp_path / "workspace")
    with pretending(kind, cards) as gpu, caplog.at_level(logging.INFO, "rcnn"):
        steps = counts_by_step(gpu, monkeypatch)
        (workspace := open_workspace(folder, Machine(device))).update("evaluate")
        run = workspace.run
        detector = Detector.load(folder / "results/model.safetensors", device)
        found = detector(run.image_folder / dataset_of(run).test[0].file, threshold=-np.inf)
    cached = read_detections(run)
    assert found[0].score == pytest.approx(cached.scores[cached.images == 0].max(), abs=1e-3)
    assert gpu.used == {device}
    assert f"on {device}" in caplog.text
    assert len(steps) == (0 if case == "spp" else 4)
    for step in steps:  # On MPS, that upload is itself a wait.
        assert (step["uploads"], step["waits"]) == (1, kind == "mps")


def test_two_cards_share_the_work_of_each_method(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("RCNN_STORE", str(tmp_path / "store"))  # The successors share their maps.
    monkeypatch.setattr("rcnn.cache.sharding._MAPS_A_SHARD", 2)
    in_every_worker(tmp_path, monkeypatch, cards=2)
    for index, case in enumerate(("rcnn", "spp", "fast", "faster", "yolo", "focal")):
        folder = workspace_for(case, tiny, tmp_path / case)
        with pretending("cuda", cards=2):
            open_workspace(folder).update("evaluate")
        assert scored_map(folder) is not None
        if index < 2:
            for card in "01":
                (tmp_path / card).unlink()


def test_in_float32_a_gpu_gives_the_cpus_detections(fresh, finished):
    with pretending("cuda"):
        (workspace := open_workspace(fresh(), Machine("cuda"))).update("evaluate")
    assert scored_map(workspace.folder) == pytest.approx(scored_map(finished), abs=0.02)


def test_a_planted_mix_of_devices_is_caught(fresh, monkeypatch):
    monkeypatch.setattr("rcnn.pipeline.features.warp.constant", lambda v, _: torch.tensor(v))
    with pretending("cuda"), pytest.raises(RuntimeError, match=r"on \['cpu', 'cuda:0'\]"):
        open_workspace(fresh(), Machine("cuda")).update("features")


IMAGES = [np.array(picture(100, 100, seed)) for seed in range(3)]
BOXES = [random_boxes(np.random.default_rng(count), count) for count in (150, 1, 70)]


def extractor_of(finished, device):
    return WarpedFeatures(*read_network(open_workspace(finished).run), ["fc7"], device)


def assert_as_on_the_cpu(finished, streamed):
    for image, boxes, found in zip(IMAGES, BOXES, streamed, strict=True):
        for layer, expected in extractor_of(finished, "cpu")(image, boxes).items():
            errors = abs(found[layer].unpacked().decode() - expected.decode())
            assert (errors.max(axis=1) < 1.5 * expected.scale).all()


def test_an_image_is_uploaded_once_and_a_batch_has_a_round_size_and_one_wait(finished):
    sizes = []
    with pretending("cuda", free_bytes=70 * 64**2 * 2000) as gpu:
        extractor = extractor_of(finished, "cuda")
        extractor(IMAGES[0], BOXES[1])
        extractor.backbone.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
        gpu.counts.clear()
        streamed = list(extractor.stream(IMAGES, BOXES))
    assert sizes == [64, 64, 64, 32, 64, 64]
    assert (gpu.counts["uploads"], gpu.counts["waits"]) == (len(IMAGES) + len(sizes), len(sizes))
    assert_as_on_the_cpu(finished, streamed)


def test_batches_shrink_when_memory_runs_out(finished, monkeypatch):
    room, warp = 20, Warp.__call__

    def cramped(self, image, placement, *rest):
        if image.is_cuda and len(placement.start) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return warp(self, image, placement, *rest)

    monkeypatch.setattr(Warp, "__call__", cramped)
    with pretending("cuda"):
        streamed = list((extractor := extractor_of(finished, "cuda")).stream(IMAGES, BOXES))
        assert extractor.batcher.size == room
        room = 0
        with pytest.raises(torch.OutOfMemoryError):
            extractor(IMAGES[0], BOXES[0])
    assert_as_on_the_cpu(finished, streamed)


@pytest.mark.parametrize(("free_bytes", "is_sent"), [(2**34, False), (10**6, True)])
def test_images_travel_with_their_batch_only_if_the_rest_do_not_fit(
    fresh, monkeypatch, free_bytes, is_sent
):
    folder = fresh({"finetune.iterations": 4, "finetune.batch_size": 4})
    with pretending("cuda", free_bytes=free_bytes) as gpu:
        steps = counts_by_step(gpu, monkeypatch)
        (workspace := open_workspace(folder, Machine("cuda"))).update("finetune")
    largest = max(4 * each.width * each.height for each in dataset_of(workspace.run).train)
    sizes = [step["uploaded_bytes"] for step in steps]
    assert (min(sizes) > 1000, max(sizes) < 4 * largest + 1000) == (is_sent, True)
    assert not any(step["waits"] for step in steps)
