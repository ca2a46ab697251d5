"""What the host does beside a GPU, with the GPU's work STUBBED OUT. It needs no GPU.

The host's work overlaps with the device's, so it sets a ceiling on the rate. The stubs launch no
kernels, which on a real GPU would cost the host some microseconds each.
"""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ...pipeline.features.rounding import pack
from ...pipeline.features.warp import Placement, Warp
from ...pipeline.features.warped import WarpedFeatures
from ...pipeline.hardware.batching import Batcher
from ...pipeline.hardware.cores import limit_threads
from ...pipeline.hardware.transfers import Download, upload
from ...pipeline.training.banks import PixelBank
from ...pipeline.training.finetuning import WindowClassification
from ...pipeline.training.loop import Tensors, Trainer
from ...pipeline.training.sampling import Sampling
from ...pipeline.training.sgd import Sgd
from ...stages.engine.run import Run
from ...stages.engine.tasks import resident
from ...stages.engine.workspace import Workspace
from ...stages.finetune import settings_for
from ...stages.results.extracting import Shard
from ...stages.results.reading import dataset_of
from .features import fill_and_delete, first_shards, network_apart
from .finetune import objective_on
from .inputs import built
from .timing import TURNS, Result

_NO_DEVICE, _CPU = torch.device("meta"), torch.device("cpu")  # The first takes a GPU's branches.
_REAL_ROWS, _STEPS = 64, 50
_STUBBED = "with the device's work stubbed out"


def host(workspace: Workspace, images: int) -> Iterator[Result]:
    run = built(workspace, "finetune", images)
    with limit_threads(1), network_apart(run, "cpu") as network:
        shards = first_shards(run, images, sys.maxsize, network.layers)
        extractor = resident(network, network.load)
        _stub(extractor, shards[0])
        regions = sum(shard.regions for shard in shards)
        seconds = _cpu_time(lambda: fill_and_delete(run, network, shards, overlap=True))
        yield Result(
            f"host, features {_STUBBED}", 1e6 * seconds / regions, unit="µs", note="a region"
        )
        yield _warps_traffic(extractor.warp, shards[0])
        yield from _steps(run, images)


def _cpu_time(work: Callable[[], object]) -> float:
    """Of all threads together. The first turn warms up."""
    times = [time.process_time()]
    for _ in range(1 + TURNS):
        work()
        times.append(time.process_time())
    return float(np.diff(times)[1:].mean())


def _stub(extractor: WarpedFeatures, shard: Shard) -> None:
    """Every batch is staged for its upload, and then gets copies of some regions' real features."""
    boxes = next(iter(shard.read_boxes()))
    real = extractor(shard.images[0].read(), boxes[:: -(-len(boxes) // _REAL_ROWS)])
    extractor.batcher = Batcher(_NO_DEVICE, extractor.backbone, extractor.warp.size, has_fc6=False)
    rows = {k: own[np.arange(extractor.batcher.size) % len(own)] for k, own in real.items()}
    ready = Download({k: pack(upload([*vars(own).values()], _CPU)) for k, own in rows.items()})

    def extract(image: Callable[[], object], placement: Placement, count: int) -> tuple[Any, int]:
        image()
        upload(placement, _NO_DEVICE)
        return ready, count

    extractor.device = _NO_DEVICE
    extractor._image = lambda image: upload(image, _NO_DEVICE)  # type: ignore[method-assign]
    extractor._extract = extract  # type: ignore[method-assign]


class _Traffic(TorchDispatchMode):
    """The bytes that each kernel reads and writes, as if no cache held any."""

    moved = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if not op.is_view and "empty" not in op.__name__:
            tensors = {id(each): each for each in tree_leaves((args, result))}.values()
            self.moved += sum(each.nbytes for each in tensors if torch.is_tensor(each))
        return result


def _warps_traffic(warp: Warp, shard: Shard) -> Result:
    image, boxes = shard.images[0].read(), next(iter(shard.read_boxes()))
    pixels, placement = upload((image[None], warp.place(boxes, image.shape[1::-1])), _NO_DEVICE)
    with _Traffic() as traffic:
        warp(warp.normalised(pixels), placement, torch.bfloat16)
    work = f"host, the warp to {warp.size} px, counted and not run"
    return Result(work, traffic.moved / len(boxes), unit="B", note="moved for a region")


class _StubbedObjective:
    """Real batches, staged for their upload, and a network whose tensors hold one value each."""

    def __init__(self, real: WindowClassification) -> None:
        self._real, self.model = real, real.model
        for parameter in self.model.parameters():
            parameter.data = torch.zeros((1,) * parameter.ndim)

    def batch(self, step: int) -> Tensors:
        upload(self._real.batch(step), _NO_DEVICE)
        return ()

    def losses(self, batch: Tensors) -> dict[str, torch.Tensor]:
        return {"stub": torch.cat([each.flatten() for each in self.model.parameters()]).sum()}

    def held_out(self, device: torch.device) -> list[float | None]:
        return []


def _steps(run: Run, images: int) -> Iterator[Result]:
    samples, sampling = dataset_of(run).train[:images], settings_for(Sampling, run)
    schedule = replace(settings_for(Sgd, run), iterations=sys.maxsize)
    with TemporaryFile(dir=run.store.root) as file:
        bank = PixelBank((sample.read(run.image_folder) for sample in samples), file, _NO_DEVICE)
        objective = _StubbedObjective(objective_on(run, samples, sampling, bank, _NO_DEVICE))
        steps = Trainer(objective, schedule, seed=0, device=_CPU, precision="bfloat16").steps()
        for case, on_device in (("are all on the device", torch.empty(0)), ("are sent", None)):
            bank.on_device = on_device
            seconds = _cpu_time(lambda: list(islice(steps, _STEPS))) / _STEPS
            note = f"a step of {sampling.batch_size}, whose images {case}"
            yield Result(f"host, fine-tuning {_STUBBED}", 1e3 * seconds, unit="ms", note=note)
