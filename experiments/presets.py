"""Named starting points: each is the paper's parameters with a few changes."""

from collections.abc import Mapping
from typing import Any

from ..pipeline.errors import RcnnError, listed
from ..stages.params import Params

_QUICK = {
    "proposals.max_boxes": 300,
    "backbone.name": "resnet18.a1_in1k",
    "warp.size": 128,
    "finetune.iterations": 0,
    # For those who turn fine-tuning on: a run of a few hundred steps must move faster and longer.
    "finetune.learning_rate": 0.005,
    "finetune.decay_every": 0.8,
}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "vgg16": {"backbone.name": "vgg16", "finetune.batch_size": 24},
    "quick": _QUICK,
    "modern": {
        "backbone.name": "vit_small_patch14_dinov2.lvd142m",
        "warp.size": 126,
        "finetune.iterations": 0,
        # Its class token says what a region shows but hardly how well the box fits; the grid does.
        "features.layer": "pool5",
        "svm.c": 0.01,
    },
}


def preset(name: str, changes: Mapping[str, Any] | None = None) -> Params:
    if name not in PRESETS:
        raise RcnnError(f"{name} is not a preset; they are {listed(list(PRESETS))}")
    return Params().changed({**PRESETS[name], **(changes or {})})
