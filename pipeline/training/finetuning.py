"""Fine-tuning: the network learns to name the class of each window, or background."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from ..features.backbones.new_layers import untrained_layers
from ..features.backbones.pretrained import as_arrays
from ..features.spec import NetworkSpec, Weights
from ..features.warped import load_network
from ..hardware.transfers import upload
from ..heads.softmax import Classifier
from .banks import PixelBank, RowBank
from .loop import Tensors
from .sampling import Batch, Draws

# Below this batch size, a batch's statistics are too noisy to normalise with.
_SMALLEST_BATCH_FOR_NORMALISATION = 16


@dataclass(frozen=True)
class Start:
    """The network before fine-tuning."""

    spec: NetworkSpec
    weights: Weights  # Training may overwrite them.
    classes: int
    new_width: int | None  # of two new layers on pool5, if they take the place of its own


class WindowClassification:
    """The paper's `Objective`. From a `RowBank`, only the layers past pool5 learn."""

    def __init__(
        self, start: Start, draws: Draws, bank: PixelBank | RowBank, device: torch.device
    ) -> None:
        self.draws, self.bank, sampling = draws, bank, draws.sampling
        from_pool5, spec = isinstance(bank, RowBank), start.spec
        backbone, self.warp = load_network(
            spec, start.weights, ["pool5" if start.new_width else "fc7"]
        )
        if start.new_width:
            first = self._inputs(upload(self.batch(0)[0], device)).cpu()
            with torch.no_grad():
                pool5 = first if from_pool5 else backbone.eval()(first, ["pool5"])["pool5"]
            new = untrained_layers(pool5.flatten(1), start.new_width, sampling.seed)
            backbone, _ = load_network(spec, start.weights | as_arrays(new), ["fc7"])
        is_small = sampling.batch_size < _SMALLEST_BATCH_FOR_NORMALISATION
        freeze = sampling.freeze_batch_norm or is_small
        self.model = Classifier(
            backbone, start.classes, sampling.seed, freeze_batch_norm=freeze, from_pool5=from_pool5
        )

    def batch(self, step: int) -> Tensors:
        return self._batch(self.draws.training(step))

    def losses(self, batch: Tensors) -> dict[str, torch.Tensor]:
        windows, labels = batch
        return {"classes": cross_entropy(self.model(self._inputs(windows)), labels)}

    def held_out(self, device: torch.device) -> list[float | None]:
        """Loss and accuracy."""
        scores = []
        for drawn in self.draws.held_out():
            windows, labels = upload(self._batch(drawn), device)
            logits = self.model(self._inputs(windows))
            accuracy = (logits.argmax(dim=1) == labels).float().mean()
            scores.append(torch.stack([cross_entropy(logits, labels), accuracy]))
        return torch.stack(scores).mean(dim=0).tolist() if scores else [None, None]

    def _batch(self, drawn: Batch) -> Tensors:
        return self.bank.windows(self.warp, drawn), drawn.labels

    def _inputs(self, windows: Any) -> torch.Tensor:
        return self.bank.warped(self.warp, windows)

    def weights(self) -> tuple[Weights, Weights]:
        """Those of the backbone, and those of the head."""
        backbone = self.model.backbone
        tensors = backbone.tensors()
        own = {name: tensors[name] for name in backbone.tensors_for("fc7")}
        return as_arrays(own), as_arrays(self.model.head.state_dict())
