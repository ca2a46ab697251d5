"""Seeing a long training through: its device, its progress and its checkpoints."""

import logging
import tempfile
import time
from typing import IO

from ...cache.code import Code
from ...cache.store import Artefact
from ...pipeline.hardware.devices import choose_device, device_name
from ...pipeline.training.loop import Trainer
from .estimates import announcing, check_disk
from .run import Run

CHECKPOINT_SECONDS = 120

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, run: Run, stage: str, code: Code, checkpoint: str) -> None:
        self._store, self.track = run.store, run.machine.track
        self._stage, self._code, self._checkpoint = stage, code, checkpoint
        self.device = choose_device(run.machine.device)

    def scratch_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self._store.root)

    def train(self, trainer: Trainer) -> None:
        """From the last checkpoint, if there is one, to the end."""
        store, stage, total = self._store, self._stage, trainer.schedule.iterations
        precision = str(trainer.dtype).removeprefix("torch.")
        log.info("%s: %d steps on %s in %s", stage, total, device_name(self.device), precision)
        if store.has(self._checkpoint):
            saved = store.load(self._checkpoint)
            trainer.resume(saved.arrays, saved.meta)
            log.info("%s: resuming at step %d", stage, trainer.step)
        size = sum(parameter.nbytes for parameter in trainer.model.parameters())
        check_disk(store, stage, 4 * size)
        saved_at = time.monotonic()
        steps = self.track(trainer.steps(), remaining := total - trainer.step, stage)
        for _ in announcing(stage, (1 for _ in steps), remaining, 2 * size):
            if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                self._code.verify()
                store.save(self._checkpoint, Artefact(*trainer.checkpoint()))
                saved_at = time.monotonic()
