"""An ablation's charts: a curve along each key, and for a grid a heat map of each two."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from ..ablation import SPLITS, Point, Study
from ..paper import CHANGES
from .charts import Chart, Series, heat_map, lines
from .tables import percent


def study_charts(study: Study) -> Iterator[Chart]:
    for keys in combinations(study.axes, 2) if study.is_grid else ():
        yield from _heat_maps(study, *keys)
    for key in study.axes:
        yield from _curves(study, key)


def spelled(value: Any) -> str:
    return "null" if value is None else str(value)


def _chosen(study: Study, key: str) -> dict[str, Any] | None:
    """The best setting among the points that vary `key`, if any is chosen."""
    return next((p.changes for p in study.points if p.is_chosen and key in p.changes), None)


def _through(study: Study, setting: dict[str, Any], *keys: str) -> list[Point]:
    """The points along `keys`, in their order, that agree with `setting` on every other key."""
    return [
        point
        for point in study.points
        if point.changes.keys() >= set(keys)
        and all(value == setting[key] for key, value in point.changes.items() if key not in keys)
    ]


def _curves(study: Study, key: str) -> Iterator[Chart]:
    """With every other key at its baseline."""
    points, values = _through(study, study.baseline, key), study.axes[key]
    numeric = all(isinstance(v, int | float) and not isinstance(v, bool) for v in values)
    x = np.array(values if numeric else range(len(values)), float)
    settings = {"baseline": study.baseline, "chosen": _chosen(study, key)}
    options: dict[str, Any] = {
        "markers": True,
        "ticks": () if numeric else list(map(spelled, values)),
        "marks": {name: x[values.index(own[key])] for name, own in settings.items() if own},
    }

    levels, changes = [], []
    for index, split in enumerate(SPLITS):
        scores = [getattr(point, split) for point in points]
        table = [(s.map, s.change, *(s.interval or (None, None))) for s in scores]
        level, *change = 100 * np.array(table, float).T
        levels.append(Series(split, index, x, level))
        apart = (index - 0.5) * 0.02 * np.ptp(x)  # so that the two splits' bars do not overlap
        changes.append(Series(split, index, x + apart, *change))
    paper = CHANGES.get(key, {})
    if paper.get(study.baseline[key]) == 0:
        theirs = 100 * np.array(list(paper.values()))
        changes.append(Series("the paper", 9, list(paper), theirs, is_published=True))
    yield lines(f"mAP by {key}", levels, key, "mAP (%)", **options)
    yield lines(f"Change from the baseline by {key}", changes, key, "points", **options)


def _heat_maps(study: Study, *keys: str) -> Iterator[Chart]:
    """With every other key at its chosen value."""
    centre = _chosen(study, keys[0]) or study.baseline
    points, others = _through(study, centre, *keys), [key for key in centre if key not in keys]
    marks = {}
    for place, point in zip(np.ndindex(*(len(study.axes[key]) for key in keys)), points):
        flags = {"baseline": point.is_baseline, "chosen": point.is_chosen}
        marks |= {name: place for name, is_set in flags.items() if is_set}
    rows, columns = ((key, list(map(spelled, study.axes[key]))) for key in keys)
    where = "".join(f", {key}={spelled(centre[key])}" for key in others)
    for split in SPLITS:
        maps = np.array([getattr(each, split).map for each in points], float)
        maps = maps.reshape(len(rows[1]), -1)
        above = maps - np.fmin.reduce(maps, axis=None)
        shades = above / max(np.fmax.reduce(above, axis=None), 1e-9)
        texts = [list(map(percent, row)) for row in maps]
        title = f"mAP on {split} by {' and '.join(keys)}{where}"
        yield heat_map(title, shades, texts, rows, columns, marks)
