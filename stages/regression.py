"""Train the box regressors."""

import logging

from ..cache.store import Artefact
from ..pipeline.regression import train_regressor
from .inputs import read_regions
from .run import Run

log = logging.getLogger(__name__)


def build(run: Run) -> Artefact:
    samples = run.training_samples
    images = run.machine.track(read_regions(run, samples, ["pool5"]), len(samples), "regression")
    regressor, examples = train_regressor(
        images, len(samples), len(run.dataset.classes), **run.params.regression.model_dump()
    )
    log.info("regression: %d to %d examples a class", min(examples), max(examples))
    return Artefact(regressor._asdict())
