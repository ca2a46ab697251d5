"""The size of the feature cache, beside the original's float32 pool5."""

from collections.abc import Iterator

import numpy as np

from ...stages.engine.workspace import Workspace
from ...stages.results.records import FeatureIndex, Network
from .inputs import built
from .timing import Result


def cache(workspace: Workspace, images: int) -> Iterator[Result]:
    run = built(workspace, "features", images)
    cached = run.result(FeatureIndex)
    layers = " and ".join(sorted({*cached.index[0].layers, *run.result(Network).trunk_layers}))
    yield Result(
        f"cache, a region's {layers} ({cached.regions} regions)",
        cached.size / cached.regions,
        "float32 pool5",
        float(np.prod(run.result(Network).grid) * np.float32().nbytes),
        unit="B",
    )
