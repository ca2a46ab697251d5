"""All that follows an image's map, for the methods that train on maps."""

from typing import Any, NamedTuple

import numpy as np
import torch

from ..boxes.geometry import clip
from ..features.backbones.pretrained import as_tensors
from ..features.maps import FeatureMap
from ..features.spec import Weights
from ..hardware.devices import choose_device, true_float32
from ..hardware.transfers import Download, upload
from ..heads.spec import HeadSpec
from .candidates import Candidates, Found, Selection, Survivors
from .fast import FastRcnn
from .faster import FasterRcnn
from .network import MapNetwork
from .one_stage import Focal, Yolo

_NETWORKS = {"fast": FastRcnn, "faster": FasterRcnn, "yolo": Yolo, "focal": Focal}

# Classes x N scores, and N boxes in the image's pixels.
ScoresAndBoxes = tuple[np.ndarray, np.ndarray]


class Predicted(NamedTuple):
    regressed: ScoresAndBoxes
    plain: ScoresAndBoxes | None

    def suppressed(self, selection: Selection) -> Found:
        def survivors(scored: ScoresAndBoxes) -> Survivors:
            candidates = Candidates(*scored, selection.max_per_image)
            return candidates.suppressed(candidates.boxes, selection.create_suppression())

        regressed = survivors(self.regressed)
        return Found(survivors(self.plain) if self.plain else regressed, regressed)


def create_network(spec: HeadSpec, seed: int = 0) -> MapNetwork:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return _NETWORKS[spec.method](spec)


class MapHeads:
    """The detect stage gives it cached maps, and a `Detector` gives it a photograph's.

    It runs in float32 on every device: the heads cost little, and boxes need the digits.
    """

    def __init__(self, spec: HeadSpec, weights: Weights, device: str | None) -> None:
        self.device, self.network = choose_device(device), create_network(spec).eval()
        self.network.load_state_dict(as_tensors(weights))
        self.network.to(self.device, memory_format=torch.channels_last)  # type: ignore

    @torch.inference_mode()
    def predict(
        self, cells: FeatureMap, image_size: tuple[int, int], proposals: np.ndarray | None
    ) -> Predicted:
        scale = cells.cells_a_pixel(*image_size)
        regions = None if proposals is None else proposals.astype(np.float32) * scale
        with true_float32():
            found = self.network.predict(*upload((cells.decode(), regions), self.device))

        def in_pixels(part: Any) -> ScoresAndBoxes:
            return np.ascontiguousarray(part.scores.T), clip(part.boxes / scale, *image_size)

        regressed, plain = Download(found).result()
        return Predicted(in_pixels(regressed), plain and in_pixels(plain))
