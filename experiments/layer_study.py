"""The paper's results table: each layer, with and without fine-tuning, then box regression."""

from typing import NamedTuple

from ..pipeline.errors import RcnnError
from ..stages.engine.building import build
from ..stages.engine.run import Run
from ..stages.results.reading import dataset_of, metric_of
from ..stages.results.records import Network, Scores
from .paper import VOC_CLASSES, VOC_IMAGES, published
from .presets import preset


class Row(NamedTuple):
    name: str
    ap: dict[str, float | None]
    map: float | None
    paper: list[float] | None  # AP by VOC class, then mAP


class LayerStudy(NamedTuple):
    rows: list[Row]
    paper_network: str
    departures: list[str]  # why the rows are no reproduction; empty if they are one
    runs: list[Run]


def run_layer_study(base: Run) -> LayerStudy:
    """Each of the two networks sees each region once: one pass caches all its layers."""
    if not base.params.finetune.iterations:
        raise RcnnError("the table compares with and without fine-tuning: set finetune.iterations")
    base = base.variant({"detect.scorer": "svm", "evaluate.split": "test"})
    untuned = base.variant({"finetune.iterations": 0, "features.layer": "pool5"})
    build([untuned, base], "finetune")
    runs = {
        f"{prefix}{layer}": run.variant({"features.layer": layer})
        for prefix, run in (("", untuned), ("FT ", base))
        for layer in run.result(Network).tensors
    }
    if base.params.finetune.scope == "head":
        del runs["FT pool5"]  # It is the untuned one.
    build(list(runs.values()), "evaluate")

    network = "vgg16" if base.params.backbone.name == "vgg16" else "alexnet"
    rows = []
    for name, run in runs.items():
        scores = run.result(Scores)
        figures = scores.ap_no_regression, scores.map_no_regression
        rows.append(Row(name, *figures, published(network, name)))
    best = runs["FT fc7"].result(Scores)
    rows.append(Row("FT fc7 BB", best.ap, best.map, published(network, "FT fc7 BB")))
    return LayerStudy(rows, network, _departures(base, network), list(runs.values()))


def _departures(run: Run, network: str) -> list[str]:
    dataset, found = dataset_of(run), []
    sizes = len(dataset.train), len(dataset.test)
    if sizes != VOC_IMAGES or dataset.classes != VOC_CLASSES:
        found.append(
            f"The data is {sizes[0]} training and {sizes[1]} test images of {len(dataset.classes)} "
            f"classes. The paper's is all of VOC 2007: {VOC_IMAGES[0]} and {VOC_IMAGES[1]}, of 20."
        )
    paper = preset("vgg16" if network == "vgg16" else "paper")
    groups = (
        "proposals",
        "backbone.name",
        "backbone.weights",
        "warp",
        "finetune",
        "svm",
        "regression",
        "detect",
    )
    found += [  # Neither the solver nor calibration changes AP.
        f"{key} is {value}; the paper's is {_spelled(key, paper.get(key))}."
        for key, value in run.params.flat(*groups, "evaluate.match_iou").items()
        if value != paper.get(key) and key not in ("svm.solver", "detect.calibrate")
    ]
    if metric_of(run) != "11point":
        found.append(f"The metric is {metric_of(run)}; the paper's is the 11-point AP.")
    return found


def _spelled(key: str, value: object) -> object:
    unset = {
        "proposals.max_boxes": "all of them",
        "proposals.max_train_boxes": "all of them",
        "finetune.width": "the network's own layers",
        "warp.size": "the network's own",
        "backbone.weights": "ImageNet's",
    }
    if value is None:
        return unset.get(key, "unset")
    return f"{value:.3g}" if isinstance(value, float) and 0 < value < 1 else value
