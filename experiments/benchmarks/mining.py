"""Mining for all classes on one core, beside the same loop with cold LinearSVC fits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ...pipeline.features.regions import Regions
from ...pipeline.heads.scaling import FeatureScale
from ...pipeline.heads.scorer import Scorer
from ...pipeline.heads.svm.mining import SvmConfig, train_svms
from ...pipeline.heads.svm.solvers import BIAS_FEATURE
from ...pipeline.training.labels import is_negative, negative_overlaps
from ...stages.engine.workspace import Workspace
from ...stages.results.reading import (
    dataset_of,
    read_regions,
    split_of,
)
from .hardware import least_seconds
from .inputs import built, sizes
from .timing import TURNS, Result, Turns


def mining(workspace: Workspace, images: int) -> Iterator[Result]:
    run = built(workspace, "features", images)
    layer, classes = run.params.features.layer, len(dataset_of(run).classes)
    cached = list(read_regions(run, split_of(run).training[:images], [layer]))
    config = SvmConfig((), **run.params.svm.model_dump())

    def mine(solver: str, own: list[Regions]) -> Scorer:
        posed = replace(config, ids={each.sample.id for each in own}, solver=solver)
        [(scorer, _)] = train_svms(lambda: own, layer, classes, [posed])
        return scorer

    solvers = partial(mine, "warm"), partial(mine, "liblinear")
    Turns([cached[:1]], *solvers)  # Compiling and importing are not part of it.
    for count in sizes(len(cached)):
        own = cached[:count]
        turns = Turns([own] * TURNS, *solvers)
        ours, theirs = (_objective(scorer, own, layer, config) for scorer in turns.answers)
        values = sum(len(each.boxes) * each.features[layer].width for each in own)
        yield turns.result(
            f"mining, one core, {sum(len(each.boxes) for each in own)} regions of {count} images",
            "cold LinearSVC fits",
            limit=least_seconds(flops=2 * classes * values, moved=values),
            note=f"objective {ours / theirs - 1:+.2%} from the baseline's",
        )


def _objective(scorer: Scorer, images: list[Regions], layer: str, config: SvmConfig) -> float:
    """Summed over the classes, on every positive and negative, mined or not."""
    scale, loss = FeatureScale(len(images)), 0.0
    for regions in images:
        features, labels = regions.features[layer], regions.sample.gt_labels
        scale.observe(features)
        scores = scorer(features.decode())
        overlaps = negative_overlaps(regions.sample, regions.boxes, len(scores))
        loss += (1 + scores.T[is_negative(overlaps, config.negative_iou)]).clip(min=0).sum()
        own = scores[labels, np.arange(len(labels))]
        loss += config.positive_weight * (1 - own[np.isfinite(own)]).clip(min=0).sum()
    size = (
        np.square(scorer.weights / scale.factor).sum() + np.square(scorer.bias / BIAS_FEATURE).sum()
    )
    return float(size / 2 + config.c * loss)
