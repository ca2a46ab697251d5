"""Fine-tuning: the network learns to name the class of each warped window, or background."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from ..datasets.dataset import seeded_choice
from ..features.backbones.pretrained import as_arrays
from ..features.spec import NetworkSpec, Weights
from ..features.warped import load_network
from ..heads.softmax import Classifier
from .loop import Tensors
from .sampling import Batch, PixelBank, WindowPool

# Below this batch size, a batch's statistics are too noisy to normalise with.
_SMALLEST_BATCH_FOR_NORMALISATION = 16
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 100
_HELD_OUT_BATCHES = 4


@dataclass(frozen=True)
class Sampling:
    """How batches are drawn, and treated."""

    batch_size: int
    foreground_fraction: float
    mirror: bool
    freeze_batch_norm: bool
    seed: int


def window_pools(
    ids: Sequence[str], boxes: Sequence[np.ndarray], labels: Sequence[np.ndarray]
) -> tuple[WindowPool, WindowPool]:
    """Windows to train on, and windows from a few other images to watch progress on."""
    count = min(int(len(ids) * _HELD_OUT_SHARE), _MOST_HELD_OUT)
    held_out = set(seeded_choice(ids, count, "held out"))

    def pool(is_held_out: bool) -> WindowPool:
        rows = [row for row, id in enumerate(ids) if (id in held_out) == is_held_out]
        return WindowPool(rows, [boxes[row] for row in rows], [labels[row] for row in rows])

    training = pool(False)
    training.require_both_kinds()
    return training, pool(True)


class WindowClassification:
    """The paper's `Objective`."""

    def __init__(
        self,
        spec: NetworkSpec,
        weights: Weights,
        classes: int,
        sampling: Sampling,
        bank: PixelBank,
        pools: tuple[WindowPool, WindowPool],
    ) -> None:
        """Training may overwrite `weights`."""
        self.sampling, self.bank, (self._training, self._held_out) = sampling, bank, pools
        backbone, self.warp = load_network(spec, weights, ["fc7"])
        is_small = sampling.batch_size < _SMALLEST_BATCH_FOR_NORMALISATION
        freeze = sampling.freeze_batch_norm or is_small
        self.model = Classifier(backbone, classes, sampling.seed, freeze_batch_norm=freeze)

    def windows(self, pool: WindowPool, step: int, *, mirror: bool) -> Batch:
        sampling = self.sampling
        rng = np.random.default_rng([sampling.seed, step])
        return pool.draw(rng, sampling.batch_size, sampling.foreground_fraction, mirror=mirror)

    def batch(self, step: int) -> Tensors:
        windows = self.windows(self._training, step, mirror=self.sampling.mirror)
        return self.bank.warp(self.warp, windows), torch.from_numpy(windows.labels)

    def losses(self, batch: Tensors) -> dict[str, torch.Tensor]:
        warped, labels = batch
        return {"classes": cross_entropy(self.model(warped), labels)}

    def held_out(self, device: torch.device) -> list[float | None]:
        """Loss and accuracy on the same few batches each time."""
        if not self._held_out.has_both_kinds:
            return [None, None]
        scores = []
        for index in range(_HELD_OUT_BATCHES):
            windows = self.windows(self._held_out, index, mirror=False)
            logits = self.model(self.bank.warp(self.warp, windows).to(device)).cpu()
            labels = torch.from_numpy(windows.labels)
            accuracy = (logits.argmax(dim=1) == labels).float().mean()
            scores.append((cross_entropy(logits, labels).item(), accuracy.item()))
        return np.mean(scores, axis=0).tolist()

    def weights(self) -> tuple[Weights, Weights]:
        """Those of the backbone, and those of the head."""
        backbone = self.model.backbone
        tensors = backbone.net.state_dict()
        own = {name: tensors[name] for name in backbone.tensors_for("fc7")}
        return as_arrays(own), as_arrays(self.model.head.state_dict())
