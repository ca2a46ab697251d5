"""The size of the feature cache, beside the original's float32 pool5."""

from collections.abc import Iterator

import numpy as np

from ...stages.workspace import Workspace
from .inputs import built
from .timing import Result


def cache(workspace: Workspace, images: int) -> Iterator[Result]:
    run = built(workspace, "features", images)
    meta = run.result("features").meta
    size = sum(run.store.path(name).stat().st_size for name in meta["shards"])
    layers = " and ".join(meta["index"][0]["layers"])
    yield Result(
        f"cache, a region's {layers} ({meta['regions']} regions)",
        size / meta["regions"],
        "float32 pool5",
        float(np.prod(run.result("finetune").meta["grid"]) * np.float32().nbytes),
        unit="B",
    )
