"""What the shortcuts in precision and storage cost in mAP, against plain float32 throughout."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch

from ...pipeline.boxes.detections import Detections
from ...pipeline.datasets.dataset import Sample
from ...pipeline.detectors.candidates import DatasetCap
from ...pipeline.detectors.linear_heads import LinearHeads
from ...pipeline.features.quantised import Features
from ...pipeline.features.regions import Regions
from ...pipeline.hardware.batching import Batcher
from ...pipeline.hardware.devices import choose_device, true_float32
from ...pipeline.heads.ridge import train_regressor
from ...pipeline.heads.svm.mining import SvmConfig, train_svms
from ...stages.engine.run import Run
from ...stages.engine.workspace import Workspace
from ...stages.results.detecting import selection_of
from ...stages.results.reading import (
    dataset_of,
    read_regions,
    split_of,
)
from .inputs import built
from .paired import compared
from .plain_network import plain_network
from .timing import Result

_Read = Callable[[Sequence[Sample]], Iterable[Regions]]


def precision(workspace: Workspace, images: int) -> Iterator[Result]:
    """The training images' float32 features are held in memory."""
    run = built(workspace, "features", images, test_images=images)
    train, test = split_of(run).training[:images], split_of(run).scored[:images]
    layers = {"pool5", run.params.features.layer}

    def cached(samples: Sequence[Sample]) -> Iterable[Regions]:
        return read_regions(run, samples, layers)

    def plain(samples: Sequence[Sample]) -> Iterable[Regions]:
        return run.machine.track(_in_float32(run, cached(samples), layers), len(samples), "float32")

    yield compared(
        run,
        test,
        [_detections(run, read, train, test) for read in (cached, plain)],
        f"precision, {len(train)} training and {len(test)} test images",
        "float32, direct convolutions and no rounding in the cache",
    )


@torch.inference_mode()
def _in_float32(run: Run, images: Iterable[Regions], layers: set[str]) -> Iterator[Regions]:
    device = choose_device(run.machine.device)
    backbone, warp = plain_network(run, layers, device)
    step = Batcher(device, backbone, warp.size, has_fc6=False).size
    for regions in images:
        image, count = regions.sample.read(run.image_folder), len(regions.boxes)
        with true_float32():
            batches = [
                backbone(warp.of_image(image, boxes, device), layers)
                for boxes in np.split(regions.boxes, range(step, count, step))
            ]
        unscaled = np.ones(count, np.float32), np.zeros(count, np.float32)
        values = {layer: torch.cat([b[layer].flatten(1) for b in batches]) for layer in layers}
        features = {k: Features(v.numpy(force=True), *unscaled) for k, v in values.items()}
        yield regions._replace(features=features)


def _detections(run: Run, read: _Read, train: list[Sample], test: list[Sample]) -> Detections:
    params, classes, layer = run.params, len(dataset_of(run).classes), run.params.features.layer
    held, config = list(read(train)), SvmConfig({s.id for s in train}, **params.svm.model_dump())
    [(scorer, _)] = train_svms(lambda: held, layer, classes, [config], run.machine.cores)
    regressor, _ = train_regressor(held, len(held), classes, **params.regression.model_dump())
    heads = LinearHeads(selection_of(run), layer, scorer, regressor)
    cap = DatasetCap(classes, params.detect.mean_per_image * len(test))
    for place, regions in enumerate(read(test)):
        sample, boxes, features, _ = regions.proposals_only()
        cap.add(place, heads(boxes, features, (sample.width, sample.height)).regressed)
    return cap.detections()
