"""Ablations: variants of a workspace, chosen on validation images and scored on test images."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..pipeline.errors import RcnnError, listed
from ..pipeline.evaluation.intervals import interval, resamples
from ..pipeline.evaluation.precision import class_mean
from ..stages.engine.building import build
from ..stages.engine.params_file import parse_value, split_setting
from ..stages.engine.plugins import checked_plugins
from ..stages.engine.run import Run
from ..stages.evaluate import scoring_of
from ..stages.params import Params
from ..stages.results.records import Scores

STUDIES: dict[str, tuple[str, list[Any]]] = {
    "negatives": ("svm.negative_iou", [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]),
    "finetune": ("finetune.positive_iou", [0.3, 0.4, 0.5, 0.6, 0.7]),
    "regression": ("regression.min_iou", [0.4, 0.5, 0.6, 0.7, 0.8]),
    "nms": ("detect.nms_iou", [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]),
    "matching": ("evaluate.match_iou", [0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]),
    "context": ("warp.context", [0, 8, 16, 24, 32]),
    "foreground": ("regions.positive_iou", [0.3, 0.4, 0.5, 0.6, 0.7]),
    "anchors": ("rpn.positive_iou", [0.5, 0.6, 0.7, 0.8]),
    "imbalance": ("dense.imbalance", ["none", "sampling", "hard_mining", "focal"]),
}
_OWN_STUDIES = ("negatives", "foreground", "imbalance", "nms")
SPLITS = ("validation", "test")
# These change the question, not the detector: a looser match would always "win". So would more
# proposals in the validation images, which the test images never get.
_NEVER_CHOSEN = ("evaluate.", "data.", "proposals.max_train_boxes")

Axes = dict[str, list[Any]]


@dataclass(frozen=True)
class Score:
    """One point on one split. Changes are from the baseline, if both scored the same images."""

    images: int
    map: float | None
    map_no_regression: float | None
    ap: dict[str, float | None]
    change: float | None
    interval: tuple[float, float] | None
    class_changes: dict[str, tuple[float, tuple[float, float] | None]]


@dataclass(frozen=True)
class Point:
    changes: dict[str, Any]
    is_baseline: bool
    is_chosen: bool
    validation: Score
    test: Score


@dataclass(frozen=True)
class Study:
    axes: Axes
    is_grid: bool
    baseline: dict[str, Any]
    points: list[Point]
    runs: list[Run]


def parse_axes(specs: Sequence[str], params: Params) -> Axes:
    """From names of `STUDIES` and `key=v1,v2`. Nothing means the method's own study."""
    axes: Axes = {}
    for spec in specs or [next(name for name in _OWN_STUDIES if STUDIES[name][0] in params.keys)]:
        if spec in STUDIES:
            key, values = STUDIES[spec]
        elif "=" not in spec:
            raise RcnnError(f"{spec} is neither key=v1,v2 nor a study: {listed(list(STUDIES))}")
        else:
            key, text = split_setting(spec)
            values = [parse_value(key, each.strip()) for each in text.split(",") if each.strip()]
        axes.setdefault(key, []).extend(values)
    return axes


def run_study(base: Run, axes: Axes, *, grid: bool = False) -> Study:
    """Vary each key in turn or, with `grid`, all together. The base's own values always join in."""
    if "evaluate.split" in axes:
        raise RcnnError("evaluate.split cannot be varied: a study scores both splits anyway")
    if "method.name" in axes:
        raise RcnnError("method.name cannot be varied: `rcnn lineage` compares the methods")
    if "train.scope" in axes:
        raise RcnnError("train.scope cannot be varied: `rcnn evaluate` compares two workspaces")
    _refuse_idle_keys(base.params, axes)
    with_defaults = checked_plugins(base.params, base.folders)
    baseline = {key: with_defaults.get(key) for key in axes}
    axes = {key: _distinct([*values, baseline[key]]) for key, values in axes.items()}
    if grid:
        families = [[dict(zip(axes, values)) for values in itertools.product(*axes.values())]]
    else:
        families = [[{key: value} for value in values] for key, values in axes.items()]

    def variants(changes: dict[str, Any]) -> list[Run]:
        return [base.variant(changes | {"evaluate.split": split}) for split in SPLITS]

    runs = [run for family in families for changes in family for run in variants(changes)]
    build(runs, "evaluate")

    points = []
    for family in families:
        scores = [list(map(_score, variants(changes), variants({}))) for changes in family]
        differing = [[key for key in each if each[key] != baseline[key]] for each in family]
        chosen = _choose(family, differing, [validation for validation, _ in scores])
        points += [
            Point(changes, not differing[index], index == chosen, *scores[index])
            for index, changes in enumerate(family)
        ]
    return Study(axes, grid, baseline, points, runs)


def _refuse_idle_keys(params: Params, axes: Axes) -> None:
    """Some keys have no effect under some settings, unless those vary too."""
    if "detect.calibrate" in axes:
        raise RcnnError("detect.calibrate has no effect on mAP")
    tuning = {key for key in axes if key.startswith("finetune.")}
    idle_under = [
        ({"finetune.iterations": 0}, tuning),
        ({"finetune.scope": "head"}, tuning & {"finetune.mirror", "finetune.freeze_batch_norm"}),
        ({"finetune.scope": "head", "features.layer": "pool5"}, tuning),
        ({"detect.scorer": "softmax"}, {key for key in axes if key.startswith("svm.")}),
        (
            {"proposals.max_boxes": None, "proposals.max_train_boxes": None},
            axes.keys() & {"proposals.keep"},
        ),
        *(
            ({"dense.imbalance": other}, axes.keys() & {"dense.gamma", "dense.alpha"})
            for other in ("none", "sampling", "hard_mining")
        ),
    ]
    for settings, idle in idle_under:
        if idle and axes.keys().isdisjoint(settings) and params.flat(*settings) == settings:
            state = " and ".join(f"{key} is {value}" for key, value in settings.items())
            raise RcnnError(f"{min(idle)} has no effect while {state}")


def _distinct(values: list[Any]) -> list[Any]:
    values = [value for index, value in enumerate(values) if value not in values[:index]]
    return sorted(values) if all(isinstance(v, int | float) for v in values) else values


def _choose(
    family: list[dict[str, Any]], differing: list[list[str]], validation: list[Score]
) -> int | None:
    """The best point on validation; of equals, the nearest to the baseline. Test has no say."""
    if all(key.startswith(_NEVER_CHOSEN) for key in family[0]):
        return None
    merits = {
        index: (score.map, -len(keys))
        for index, (keys, score) in enumerate(zip(differing, validation))
        if score.map is not None and not any(key.startswith(_NEVER_CHOSEN) for key in keys)
    }
    return max(merits, key=merits.__getitem__, default=None)


def _score(run: Run, base: Run) -> Score:
    now, was = run.result(Scores), base.result(Scores)
    change, spread, by_class = None, None, {}
    is_same_question = (list(now.ap), now.images) == (list(was.ap), was.images)
    if is_same_question and now.map is not None and was.map is not None:
        mine, theirs = resampled_aps(run), resampled_aps(base)
        change, spread = now.map - was.map, interval(class_mean(mine) - class_mean(theirs))
        by_class = {
            name: (ap - before, interval(differences))
            for (name, ap), before, differences in zip(
                now.ap.items(), was.ap.values(), mine - theirs
            )
            if ap is not None and before is not None
        }
    return Score(len(now.images), now.map, now.map_no_regression, now.ap, change, spread, by_class)


def resampled_aps(run: Run) -> np.ndarray:
    """Classes x resamples. Runs on the same images share the resamples, and so pair up."""

    def resample() -> np.ndarray:
        images = len(run.result(Scores).images)
        weights = run.remembered(("resamples", images), lambda: resamples(images))
        return scoring_of(run).by_class(weights)

    return run.remembered(("resampled", run.key("evaluate")), resample)
