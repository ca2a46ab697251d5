"""A loaded detector on one image, beside torchvision's Faster R-CNNs."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import nn
from torchvision.models import detection
from torchvision.transforms.functional import to_tensor

from ...pipeline.detectors.detector import Detector
from ...pipeline.hardware.devices import choose_device
from ...stages.engine.workspace import Workspace
from ...stages.results.reading import dataset_of, split_of
from .inputs import finished
from .timing import Result, Turns

_BASELINES = detection.fasterrcnn_resnet50_fpn, detection.fasterrcnn_mobilenet_v3_large_fpn
_MOST_IMAGES = 5


def detector(workspace: Workspace, images: int) -> Iterator[Result]:
    run = finished(workspace)
    ours = Detector.load(
        workspace.results / "model.safetensors", run.machine.device, plugins=run.every_plugin
    )
    device, samples = choose_device(run.machine.device), split_of(run).scored
    pictures = [each.read(run.image_folder) for each in samples[: min(images, _MOST_IMAGES)]]

    @torch.inference_mode()
    def detect(network: nn.Module, image: np.ndarray) -> np.ndarray:
        return network([to_tensor(image).to(device)])[0]["boxes"].numpy(force=True)

    for make in _BASELINES:
        # Untrained, every class passes the usual threshold, and NMS would take far too long.
        classes = len(dataset_of(run).classes) + 1
        network = make(weights_backbone=None, num_classes=classes, box_score_thresh=0.99)
        theirs = partial(detect, network.eval().to(device))
        Turns(pictures[:1], ours, theirs)  # Warming up is not part of it.
        yield Turns(pictures, ours, theirs).result(
            f"detector, {run.params.method.name} on an image ({len(pictures)} of them)",
            f"{make.__name__} in float32, with random weights",
        )
