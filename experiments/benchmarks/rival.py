"""Our mAP beside that of torchvision's Faster R-CNN, which gets twice our time to train."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.transforms.functional import to_tensor

from ...cache.store import Store
from ...pipeline.boxes.detections import Detections
from ...pipeline.features.backbones.catalogue import create_backbone
from ...pipeline.features.backbones.pretrained import as_tensors, pretrained_weights
from ...pipeline.features.spec import Weights
from ...pipeline.hardware.devices import choose_device, choose_dtype
from ...pipeline.hardware.transfers import upload
from ...pipeline.training.batches import Batches, Batching
from ...stages.engine.building import build
from ...stages.engine.run import Run
from ...stages.engine.workspace import Workspace
from ...stages.results.reading import dataset_of, read_detections, split_of
from ...stages.results.records import Maps
from .inputs import require_stages
from .paired import compared
from .timing import Result

# On a CPU, even this small network sees each image only once or twice in the time that it has.
_WEIGHTS = "resnet18.tv_in1k"
_TIME_FACTOR = 2
_BATCH_SIZE, _LEARNING_RATE, _WARMING_SHARE, _LONGEST_GRADIENT = 2, 0.01, 0.1, 10
_MOST_EPOCHS = 100


def rival(workspace: Workspace, _: int) -> Iterator[Result]:
    """Ours trains anew in an empty store, so that no cache shortens its time."""
    require_stages(workspace.run, ["maps", "train"])
    weights = pretrained_weights(create_backbone(_WEIGHTS), None)
    with TemporaryDirectory() as folder:
        run = replace(workspace.run, store=Store(Path(folder)), memo={})
        build([run], "detect")
        ours = sum(run.record(stage.name).seconds for stage in run.ancestry("train"))
        device, seconds = choose_device(run.machine.device), _TIME_FACTOR * ours
        network = _network(run, weights).to(device)
        seen = _train(run, network, device, seconds)
        yield compared(
            run,
            split_of(run).scored,
            [read_detections(run), _detections(run, network.eval(), device)],
            f"rival, {run.params.method.name} after {ours:.0f} s",
            f"torchvision's Faster R-CNN on {_WEIGHTS}, after {seconds:.0f} s and {seen} images",
        )


def _network(run: Run, weights: Weights) -> FasterRCNN:
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    backbone.body.load_state_dict(as_tensors(weights))
    size = run.result(Maps).spec.size
    return FasterRCNN(backbone, len(dataset_of(run).classes) + 1, size, size)


def _train(run: Run, network: nn.Module, device: torch.device, seconds: float) -> int:
    """In our own precision, with a rate that follows the clock. Returns the images seen."""
    batches = Batches(Batching(_MOST_EPOCHS, _BATCH_SIZE, True, 0), split_of(run).training, None)
    optimiser = torch.optim.SGD(network.parameters(), _LEARNING_RATE, 0.9, weight_decay=1e-4)
    has_bfloat16 = choose_dtype(device, run.params.backbone.precision) == torch.bfloat16
    started, seen = time.perf_counter(), 0
    for examples in map(batches.__getitem__, range(len(batches))):
        if (progress := (time.perf_counter() - started) / seconds) >= 1:
            break
        share = min(1, progress / _WARMING_SHARE) * (1 + math.cos(math.pi * progress)) / 2
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * share
        images, truth = [], []
        for example in examples:
            pixels = example.oriented(example.sample.read(run.image_folder))
            own = upload(example.targets().on(*pixels.shape[:2]), device)
            images.append(to_tensor(pixels.copy()).to(device))
            truth.append({"boxes": own.gt_boxes, "labels": own.gt_labels.long() + 1})
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16):
            losses = network(images, truth)
        optimiser.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), _LONGEST_GRADIENT)
        optimiser.step()
        seen += len(examples)
    return seen


@torch.inference_mode()
def _detections(run: Run, network: nn.Module, device: torch.device) -> Detections:
    parts = []
    for place, sample in enumerate(split_of(run).scored):
        [found] = network([to_tensor(sample.read(run.image_folder)).to(device)])
        labels, scores, boxes = (found[k].numpy(force=True) for k in ("labels", "scores", "boxes"))
        parts.append(Detections(np.full_like(labels, place), labels - 1, scores, boxes))
    return Detections.join(parts)
