"""Named starting points: each is the paper's parameters with a few changes."""

from collections.abc import Mapping
from typing import Any

from ..pipeline.errors import RcnnError, listed
from ..stages.engine.run import Run
from ..stages.params import Params

# A modern network's own fc7 is an average over positions, which says little of how well a box fits.
_NEW_HEAD = {
    "finetune.iterations": 1000,
    "finetune.scope": "head",
    "finetune.width": 512,
    "finetune.decay_every": 0.8,
    "finetune.freeze_batch_norm": True,  # for those who change the scope to `network`
}
_QUICK = _NEW_HEAD | {
    "proposals.max_boxes": 300,
    "backbone.name": "resnet18.a1_in1k",
    "warp.size": 128,
}

_TRUNK = {"backbone.name": "vit_small_patch14_dinov2.lvd142m"}
_TRAINED = _TRUNK | {"detect.nms_iou": 0.45}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "vgg16": {"backbone.name": "vgg16", "finetune.batch_size": 24},
    "quick": _QUICK,
    "modern": _NEW_HEAD | _TRUNK | {"warp.size": 126},
    "spp": _TRUNK | {"method.name": "spp", "svm.c": 0.01},
    **{name: _TRAINED | {"method.name": name} for name in ("fast", "faster", "yolo", "focal")},
}


def preset(name: str, changes: Mapping[str, Any] | None = None) -> Params:
    if name not in PRESETS:
        raise RcnnError(f"{name} is not a preset; they are {listed(list(PRESETS))}")
    return Params().changed({**PRESETS[name], **(changes or {})})


def require_classic(run: Run, what: str) -> None:
    if (method := run.params.method.name) != "rcnn":
        raise RcnnError(f"{what} is about R-CNN's warped regions, and this workspace is {method}")
