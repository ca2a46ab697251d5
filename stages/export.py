"""Gathering a run's results into a model that stands alone."""

from ..pipeline.model import Model
from ..pipeline.regression import Regressor
from ..pipeline.scorer import Scorer
from .inputs import read_network
from .run import Run


def trained_model(run: Run, threshold: float) -> Model:
    params, classes = run.params, run.dataset.classes
    layer, proposals = params.features.layer, params.proposals
    spec, weights = read_network(run)
    prior = run.result("proposals").arrays.get("prior")
    return Model(
        classes=classes,
        search=proposals.search_arguments(),
        max_boxes=proposals.max_boxes,
        shape_prior=None if prior is None else prior.tolist(),
        network=spec,
        layer=layer,
        max_per_image=params.detect.max_per_image,
        nms_iou=params.detect.nms_iou,
        threshold=threshold,
        fingerprint=run.key("detect"),
        weights={name: weights[name] for name in run.result("finetune").meta["tensors"][layer]},
        scorer=Scorer(**run.result("svm").arrays),
        regressor=Regressor(**run.result("regression").arrays),
    )
