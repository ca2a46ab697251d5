"""The stages, with what each reads and writes. `rcnn run` and dvc.yaml both follow this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from types import ModuleType

from .params import Params

IN_KEYS = False  # What it declares is in the keys by value.


@dataclass(frozen=True)
class Stage:
    """A step of the pipeline. Its module is imported only when there is work, as that is slow.

    The module has `build(run) -> Record`, or, if the stage has `shares`, `build(runs) -> list`.
    If it has results for users, `publish(run)` gives their content by path below results/.
    If it `has_section`, `section(run)` gives its part of the report.
    """

    name: str
    needs: tuple[str, ...] = ()
    params: tuple[str, ...] = ()  # groups, or dotted keys
    # Under these parameters it reads `evaluate.split`. That stays out of `params`, so that an
    # experiment which turns fine-tuning on does not rewrite dvc.yaml.
    follows_split: bool = False
    files: tuple[str, ...] = ()  # parameters that name a file or folder to read
    shares: tuple[str, ...] = ()  # Runs that agree on these earlier stages are built in one pass.
    spreads_variants: bool = False  # It has no shards for a cluster, but is worth a worker.
    outputs: tuple[str, ...] = ()  # kept by DVC
    small_outputs: tuple[str, ...] = ()  # kept by git, as are the next two
    metrics: tuple[str, ...] = ()
    plots: dict[str, dict[str, object]] = field(default_factory=dict, compare=False)
    has_section: bool = False
    has_twin: bool = False  # What it publishes rests on a second run too: see `twin_of`.
    assets: tuple[str, ...] = ()  # patterns of files that count as its code, such as templates
    package: str = __name__.rpartition(".")[0]
    file: str | None = None  # its module's name, where methods differ in how they do it

    @property
    def module(self) -> ModuleType:
        return import_module(f"{self.package}.{self.file or self.name}")

    def entry(self, function: str) -> str:
        return f"{self.package}.{self.file or self.name}:{function}"

    @property
    def publishes(self) -> bool:
        return bool(self.results)

    @property
    def results(self) -> tuple[str, ...]:
        return *self.outputs, *self.small_outputs, *self.metrics, *self.plots


# From parameters to stages, in running order.
Graph = Callable[[Params], Sequence[Stage]]

_PREPARE = Stage(
    "prepare",
    params=("data",),
    files=("data.path",),
    outputs=("splits/train.txt", "splits/validation.txt", "splits/test.txt"),
)
_PROPOSALS = Stage("proposals", ("prepare",), ("proposals",), files=("proposals.file",))
_FINETUNE = Stage(
    "finetune",
    ("proposals",),
    ("backbone", "warp", "finetune"),
    files=("backbone.weights",),
    spreads_variants=True,
    plots={
        "plots/finetune.csv": {
            "x": "step",
            "y": ["loss", "held_out_loss", "held_out_accuracy"],
            "title": "Fine-tuning",
        }
    },
)
_FEATURES = Stage(
    "features",
    ("finetune",),
    ("features",),
    shares=("finetune",),
    outputs=("warps.jpg",),
    has_section=True,
)
_SVM = Stage(
    "svm",
    ("features",),
    ("svm", "detect.scorer", "evaluate.split"),
    shares=("features",),
    spreads_variants=True,
    plots={"plots/mining.csv": {"x": "images", "y": "negatives", "title": "Mined negatives"}},
)
_REGRESSION = Stage(
    "regression", ("features",), ("regression", "evaluate.split"), spreads_variants=True
)
_DETECT = Stage(
    "detect",
    ("svm", "regression"),
    ("detect",),
    shares=("features",),
    outputs=("detections", "coco_results.json", "model.safetensors"),
    has_twin=True,
)
_MAPS = Stage("maps", ("prepare",), ("backbone", "maps"), files=("backbone.weights",))
_EVALUATE = Stage(
    "evaluate",
    ("detect",),
    ("evaluate",),
    outputs=("details.json",),
    small_outputs=("metrics.json",),
    metrics=("summary.json",),
    plots={
        "plots/ap.csv": {"template": "bar_horizontal", "x": "ap", "y": "class", "title": "AP"},
        "plots/precision_recall.csv": {
            "x": "recall",
            "y": "precision",
            "title": "Mean precision against recall",
        },
    },
)


def _spp() -> tuple[Stage, ...]:
    """R-CNN's own last stages, on features that are pooled from the maps."""
    inputs = "proposals", "maps"
    return (
        _PROPOSALS,
        _MAPS,
        replace(_SVM, needs=inputs, shares=inputs, params=("svm", "evaluate.split")),
        replace(_REGRESSION, needs=inputs),
        replace(_DETECT, shares=inputs),
    )


def _trained(inputs: tuple[Stage, ...], *groups: str) -> tuple[Stage, ...]:
    """Heads that learn from the maps by gradient descent."""
    train = Stage(
        "train",
        tuple(stage.name for stage in inputs),
        ("method", "train", *groups, "evaluate.split"),
        spreads_variants=True,
        plots={"plots/train.csv": {"x": "step", "y": "loss", "title": "Training"}},
    )
    detect = replace(_DETECT, needs=("train",), shares=("train",), file="detect_on_maps")
    return *inputs, train, detect


_DETECTORS = {
    "rcnn": (_PROPOSALS, _FINETUNE, _FEATURES, _SVM, _REGRESSION, _DETECT),
    "spp": _spp(),
    "fast": _trained((_PROPOSALS, _MAPS), "regions"),
    "faster": _trained((_MAPS,), "regions", "rpn"),
    "yolo": _trained((_MAPS,)),
    "focal": _trained((_MAPS,), "dense"),
}


# A workspace may hold the files of a method that it has since left.
EVERY_STAGE = {stage.name: stage for stages in _DETECTORS.values() for stage in stages}


def stages_for(params: Params) -> tuple[Stage, ...]:
    """A detector's stages go between the dataset and its scores, and end in `detect`."""
    stages = {stage.name: stage for stage in _DETECTORS[params.method.name]}
    if "proposals" in stages and params.proposals.method == "rpn":
        stages["proposals"] = replace(_PROPOSALS, file="learned_proposals", follows_split=True)
    if "finetune" in stages and params.finetune.iterations:
        tuned = replace(_FINETUNE, follows_split=True)
        # A head's cost is the shards of pool5, so it is they that a cluster gets.
        head = replace(tuned, file="finetune_head", spreads_variants=False)
        stages["finetune"] = head if params.finetune.scope == "head" else tuned
    if "train" in stages and params.train.scope == "network":
        maps, train = stages.pop("maps"), stages["train"]
        stages["train"] = replace(
            train,
            needs=("proposals",) if "proposals" in stages else maps.needs,
            params=(*maps.params, *train.params),
            files=maps.files,
            file="train_end_to_end",
        )
    return _PREPARE, *stages.values(), _EVALUATE
