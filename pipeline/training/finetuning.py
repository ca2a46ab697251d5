"""Fine-tuning: the network learns to name the class of each window, or background."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from ..features.backbones.new_layers import untrained_layers
from ..features.backbones.pretrained import as_arrays
from ..features.spec import NetworkSpec, Weights
from ..features.warped import load_network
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

    def __init__(self, start: Start, draws: Draws, bank: PixelBank | RowBank) -> None:
        self.draws, sampling = draws, draws.sampling
        from_pool5, spec = isinstance(bank, RowBank), start.spec
        backbone, warp = load_network(spec, start.weights, ["pool5" if start.new_width else "fc7"])
        self.inputs: Callable[[Batch], torch.Tensor] = (
            bank if isinstance(bank, RowBank) else partial(bank.warp, warp)
        )
        if start.new_width:
            first = self.inputs(draws.training(0)).cpu()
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
        windows = self.draws.training(step)
        return self.inputs(windows), torch.from_numpy(windows.labels)

    def losses(self, batch: Tensors) -> dict[str, torch.Tensor]:
        inputs, labels = batch
        return {"classes": cross_entropy(self.model(inputs), labels)}

    def held_out(self, device: torch.device) -> list[float | None]:
        """Loss and accuracy."""
        scores = []
        for windows in self.draws.held_out():
            logits = self.model(self.inputs(windows).to(device)).cpu()
            labels = torch.from_numpy(windows.labels)
            accuracy = (logits.argmax(dim=1) == labels).float().mean()
            scores.append((cross_entropy(logits, labels).item(), accuracy.item()))
        return np.mean(scores, axis=0).tolist() if scores else [None, None]

    def weights(self) -> tuple[Weights, Weights]:
        """Those of the backbone, and those of the head."""
        backbone = self.model.backbone
        tensors = backbone.tensors()
        own = {name: tensors[name] for name in backbone.tensors_for("fc7")}
        return as_arrays(own), as_arrays(self.model.head.state_dict())
