"""Train the box regressors."""

import logging

from ..pipeline.heads.ridge import train_regressor
from .engine.run import Run
from .results.reading import dataset_of, read_regions, split_of
from .results.records import Regressors

log = logging.getLogger(__name__)


def build(run: Run) -> Regressors:
    samples = split_of(run).training
    images = run.machine.track(read_regions(run, samples, ["pool5"]), len(samples), "regression")
    classes, settings = len(dataset_of(run).classes), run.params.regression.model_dump()
    regressor, examples = train_regressor(
        images, len(samples), classes, **settings, scratch=run.store.root
    )
    log.info("regression: %d to %d examples a class", min(examples), max(examples))
    return Regressors(**regressor._asdict())
