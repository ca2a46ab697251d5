"""The stages, with what each reads and writes. `rcnn run` and dvc.yaml both follow this."""

from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from ..cache.fingerprint import imported_files

_ROOT = Path(__file__).parents[1]
# Beside the method, these have a say in results. The rest only decides what runs when.
_HELPERS = (
    "cache/shards.py",
    "stages/export.py",
    "stages/extraction.py",
    "stages/inputs.py",
    "stages/previews.py",
    "stages/run.py",
    "stages/tables.py",
    "experiments",
)


@dataclass(frozen=True)
class Stage:
    """A step of the pipeline. Its module is imported only when there is work, as that is slow.

    The module has `build(run) -> Artefact`, or, if the stage has `shares`, `build(runs) -> list`.
    If it has results for users, `publish(run)` gives their content by path below results/.
    """

    name: str
    needs: tuple[str, ...] = ()
    params: tuple[str, ...] = ()  # groups, or dotted keys
    files: tuple[str, ...] = ()  # those parameters that name a file or folder to read
    shares: str | None = None  # Runs that agree on this earlier stage are built in one pass.
    spreads_variants: bool = False  # It has no shards for a cluster, but is worth a worker.
    outputs: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    plots: dict[str, dict[str, object]] = field(default_factory=dict, compare=False)
    assets: tuple[str, ...] = ()  # patterns of files that count as its code, such as templates
    package: str = __name__.rpartition(".")[0]

    @property
    def module(self) -> ModuleType:
        return import_module(f"{self.package}.{self.name}")

    def code(self) -> list[Path]:
        """The files whose edits may change this stage's result."""
        spec = find_spec(f"{self.package}.{self.name}")
        assert spec and spec.origin
        found = method_files(Path(spec.origin), helpers=_HELPERS)
        return found + [file for pattern in self.assets for file in sorted(_ROOT.glob(pattern))]


def method_files(*entries: str | Path, helpers: tuple[str, ...] = ()) -> list[Path]:
    """`entries`, and what they import of the method and of `helpers`, error messages aside."""
    within = tuple(_ROOT / each for each in ("pipeline", *helpers))
    found = (file for entry in entries for file in imported_files(_ROOT / entry, within))
    return [file for file in dict.fromkeys(found) if file.name != "errors.py"]


STAGES = (
    Stage("prepare", params=("data",), files=("data.path",), outputs=("splits",)),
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
    Stage("features", ("finetune",), ("features",), shares="finetune", outputs=("warps.jpg",)),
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
    Stage(
        "evaluate",
        ("detect",),
        ("evaluate",),
        outputs=("details.json",),
        metrics=("metrics.json",),
        plots={
            "plots/ap.csv": {"template": "bar_horizontal", "x": "ap", "y": "class", "title": "AP"},
            "plots/precision_recall.csv": {
                "x": "recall",
                "y": "precision",
                "title": "Mean precision against recall",
            },
        },
    ),
)
