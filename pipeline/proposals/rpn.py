"""A trained Faster R-CNN's regions, as another method's proposals."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..boxes.geometry import clip
from ..detectors.faster import FasterRcnn
from ..detectors.map_heads import MapHeads
from ..detectors.model import Model
from ..errors import RcnnError
from ..features.maps import FeatureMap
from ..features.spec import MapSpec, Weights
from ..features.trunk import Trunk
from ..hardware.devices import true_float32
from ..hardware.transfers import upload
from ..heads.spec import HeadSpec
from ..plugins import is_plugin

_PROPOSALS = 300  # as many as Faster R-CNN's paper scores


def proposing_parts(model: Model) -> tuple[dict[str, Any], dict[str, Weights]]:
    """The options and tensors of a `LearnedProposer`, named so as to go into another model."""
    if model.kind != "faster":
        raise RcnnError(f"proposals.file is a model of {model.kind}: only faster has an RPN")
    options = {part: model.settings[part] for part in ("maps", "heads")}
    return options, {f"proposer_{group}": model.tensors[group] for group in ("weights", "heads")}


class LearnedProposer:
    def __init__(
        self, options: dict[str, Any], tensors: dict[str, Weights], device: str | None
    ) -> None:
        maps, heads = MapSpec(**options["maps"]), HeadSpec.from_json(options["heads"])
        if is_plugin(maps.name):  # Nothing is imported on a file's word alone.
            raise RcnnError(f"a model whose backbone is a plug-in, {maps.name}, cannot propose")
        assert heads.rpn
        heads = replace(heads, rpn=replace(heads.rpn, max_boxes=_PROPOSALS))
        self.trunk = Trunk(maps, tensors["proposer_weights"], device, raw=heads.has_fc6)
        self._network = MapHeads(heads, tensors["proposer_heads"], device).network

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return self.regions(self.trunk(image), (image.shape[1], image.shape[0]))

    @torch.inference_mode()
    def regions(self, cells: FeatureMap, image_size: tuple[int, int]) -> np.ndarray:
        assert isinstance(self._network, FasterRcnn)
        with true_float32():
            boxes = self._network.propose(upload(cells.decode(), self.trunk.device))
        return clip(boxes.numpy(force=True) / cells.cells_a_pixel(*image_size), *image_size)
