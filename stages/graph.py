"""The stages, with what each reads and writes. `rcnn run` and dvc.yaml both follow this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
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
    files: tuple[str, ...] = ()  # parameters that name a file or folder to read
    shares: str | None = None  # Runs that agree on this earlier stage are built in one pass.
    spreads_variants: bool = False  # It has no shards for a cluster, but is worth a worker.
    outputs: tuple[str, ...] = ()  # kept by DVC
    small_outputs: tuple[str, ...] = ()  # kept by git, as are the next two
    metrics: tuple[str, ...] = ()
    plots: dict[str, dict[str, object]] = field(default_factory=dict, compare=False)
    has_section: bool = False
    assets: tuple[str, ...] = ()  # patterns of files that count as its code, such as templates
    package: str = __name__.rpartition(".")[0]

    @property
    def module(self) -> ModuleType:
        return import_module(f"{self.package}.{self.name}")

    def entry(self, function: str) -> str:
        return f"{self.package}.{self.name}:{function}"

    @property
    def publishes(self) -> bool:
        return bool(self.outputs or self.small_outputs or self.metrics or self.plots)


# From parameters to stages, in running order.
Graph = Callable[[Params], Sequence[Stage]]

_PREPARE = Stage(
    "prepare",
    params=("data",),
    files=("data.path",),
    outputs=("splits/train.txt", "splits/validation.txt", "splits/test.txt"),
)
_RCNN = (
    Stage("proposals", ("prepare",), ("proposals",), files=("proposals.file",)),
    Stage(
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
    ),
    Stage(
        "features",
        ("finetune",),
        ("features",),
        shares="finetune",
        outputs=("warps.jpg",),
        has_section=True,
    ),
    Stage(
        "svm",
        ("features",),
        ("svm", "detect.scorer", "evaluate.split"),
        shares="features",
        spreads_variants=True,
        plots={"plots/mining.csv": {"x": "images", "y": "negatives", "title": "Mined negatives"}},
    ),
    Stage("regression", ("features",), ("regression", "evaluate.split"), spreads_variants=True),
    Stage(
        "detect",
        ("svm", "regression"),
        ("detect",),
        shares="features",
        outputs=("detections", "model.safetensors"),
    ),
)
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


def stages_for(params: Params) -> tuple[Stage, ...]:
    """A detector's stages go between the dataset and its scores, and end in `detect`."""
    return _PREPARE, *_RCNN, _EVALUATE
