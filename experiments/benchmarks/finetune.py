"""Fine-tuning steps, beside a plain PyTorch loop with a DataLoader."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from tempfile import TemporaryFile

import numpy as np
import torch
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

from ...pipeline.datasets.dataset import Sample
from ...pipeline.hardware.devices import choose_device, true_float32
from ...pipeline.heads.softmax import Classifier
from ...pipeline.training.banks import PixelBank
from ...pipeline.training.finetuning import Start, WindowClassification
from ...pipeline.training.loop import Trainer
from ...pipeline.training.sampling import Draws, Sampling, WindowPool
from ...pipeline.training.sgd import Sgd
from ...stages.engine.run import Run
from ...stages.engine.workspace import Workspace
from ...stages.finetune import labelled_windows, settings_for
from ...stages.results.reading import (
    dataset_of,
    read_network,
)
from .hardware import device_flops
from .inputs import built
from .plain_network import WindowSet, plain_network, training_steps
from .timing import Result, Turns

_TURNS, _WARMING_TURNS = 4, 2
_GPU_STEPS_A_TURN = 50  # The host runs ahead of a GPU, so single steps cannot be timed.
_SMALL_BATCH = 16


def finetune(workspace: Workspace, images: int) -> Iterator[Result]:
    run = built(workspace, "finetune", images)
    full = run.params.finetune.batch_size
    for size in sorted({min(_SMALL_BATCH, full), full}):
        yield _contest(run, images, size)


def objective_on(
    run: Run, samples: list[Sample], sampling: Sampling, bank: PixelBank, device: torch.device
) -> WindowClassification:
    """It watches no held-out windows."""
    start = Start(*read_network(run), len(dataset_of(run).classes), None)
    draws = Draws(sampling, _pool(run, samples), WindowPool([], [], []))
    return WindowClassification(start, draws, bank, device)


def _pool(run: Run, samples: list[Sample]) -> WindowPool:
    pool = WindowPool(range(len(samples)), *labelled_windows(run, samples))
    pool.require_both_kinds()
    return pool


def _contest(run: Run, images: int, batch_size: int) -> Result:
    samples, classes = dataset_of(run).train[:images], len(dataset_of(run).classes)
    pool, device = _pool(run, samples), choose_device(run.machine.device)
    schedule = replace(settings_for(Sgd, run), iterations=100 * _GPU_STEPS_A_TURN)
    sampling = replace(settings_for(Sampling, run), batch_size=batch_size)
    steps = 1 if device.type == "cpu" else _GPU_STEPS_A_TURN

    backbone, warp = plain_network(run, ["fc7"], torch.device("cpu"))
    model = Classifier(backbone, classes, sampling.seed).to(device).train()
    count = batch_size * steps * (_WARMING_TURNS + _TURNS)
    windows = pool.draw(np.random.default_rng(0), count, sampling.foreground_fraction, mirror=True)
    # On a CPU, loading in the background would only take cores from the network, and from ours.
    loaders = 0 if device.type == "cpu" else run.machine.cores
    loader = DataLoader(
        WindowSet(samples, run.image_folder, windows, warp), batch_size, num_workers=loaders
    )

    with TemporaryFile(dir=run.store.root) as file, true_float32():
        bank = PixelBank((sample.read(run.image_folder) for sample in samples), file, device)
        objective = objective_on(run, samples, sampling, bank, device)
        precision = run.params.backbone.precision
        trainer = Trainer(objective, schedule, seed=0, device=device, precision=precision)
        ours, theirs = trainer.steps(), training_steps(model, loader, warp, device)
        with FlopCounterMode(display=False) as counter:
            next(ours)
        contenders = [
            lambda _, losses=losses: float([*islice(losses, steps)][-1])
            for losses in (ours, theirs)
        ]
        Turns(range(_WARMING_TURNS), *contenders)
        turns = Turns(range(_TURNS), *contenders)
    turns.seconds /= steps
    return turns.result(
        f"finetune, {backbone.name} at {warp.size} px, a step of {batch_size} on {device.type}",
        "a float32 loop with a DataLoader",
        limit=counter.get_total_flops() / device_flops(device, trainer.dtype),
    )
