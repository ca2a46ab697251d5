"""The network's baselines: what one would write with OpenCV, torchvision and plain PyTorch."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import cv2
import h5py
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.ops import roi_align

from ...pipeline.datasets.dataset import Sample
from ...pipeline.features.backbones.backbone import Backbone
from ...pipeline.features.warp import Warp
from ...pipeline.features.warped import load_network
from ...pipeline.training.sampling import Batch
from ...stages.engine.run import Run
from ...stages.results.reading import (
    read_network,
)

# The fastest of the usual sizes on a CPU, and a usual one elsewhere.
_CPU_BATCH, _GPU_BATCH = 16, 256


def plain_network(run: Run, layers: Collection[str], device: torch.device) -> tuple[Backbone, Warp]:
    """The run's network as its library has it: in float32, with channels last."""
    backbone, warp = load_network(*read_network(run), layers)
    return backbone.eval().to(device, memory_format=torch.channels_last), warp  # type: ignore


def resized(
    image: np.ndarray, boxes: np.ndarray, warp: Warp, device: torch.device
) -> Iterator[torch.Tensor]:
    for start in range(0, len(boxes), _CPU_BATCH):
        crops = [_crop(image, box, warp) for box in boxes[start : start + _CPU_BATCH]]
        yield _normalised(torch.from_numpy(np.stack(crops)).to(device).permute(0, 3, 1, 2), warp)


def aligned(
    image: np.ndarray, boxes: np.ndarray, warp: Warp, device: torch.device
) -> Iterator[torch.Tensor]:
    pixels = _normalised(torch.tensor(image, device=device).permute(2, 0, 1)[None], warp)
    windows = torch.tensor(_with_context(boxes, warp), dtype=torch.float32, device=device)
    for batch in windows.split(_GPU_BATCH):
        yield roi_align(pixels, [batch], (warp.size, warp.size), sampling_ratio=1, aligned=True)


@torch.inference_mode()
def cache_features(
    backbone: Backbone,
    batches: Iterator[torch.Tensor],
    layers: Sequence[str],
    file: Path,
) -> None:
    with h5py.File(file, "w") as cache:
        for index, batch in enumerate(batches):
            for layer, values in backbone(batch, layers).items():
                cache[f"{layer}/{index}"] = values.flatten(1).numpy(force=True)


class WindowSet(Dataset):
    """Windows that are each decoded and cut when asked for."""

    def __init__(self, samples: list[Sample], folder: Path, windows: Batch, warp: Warp) -> None:
        self.samples, self.folder, self.windows, self.warp = samples, folder, windows, warp

    def __len__(self) -> int:
        return len(self.windows.labels)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        image, _, box, is_mirrored, label = (field[index] for field in self.windows)
        crop = _crop(self.samples[image].read(self.folder), box, self.warp)
        return cv2.flip(crop, 1) if is_mirrored else crop, label


def training_steps(
    model: nn.Module, loader: DataLoader, warp: Warp, device: torch.device
) -> Iterator[float]:
    optimiser = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9, weight_decay=0.0005)
    for crops, labels in loader:
        logits = model(_normalised(crops.to(device).permute(0, 3, 1, 2), warp))
        loss = nn.functional.cross_entropy(logits, labels.to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.item()


def _with_context(boxes: np.ndarray, warp: Warp) -> np.ndarray:
    margin = (boxes[..., 2:] - boxes[..., :2]) * warp.context / (warp.size - 2 * warp.context)
    return np.concatenate([boxes[..., :2] - margin, boxes[..., 2:] + margin], axis=-1)


def _crop(image: np.ndarray, box: np.ndarray, warp: Warp) -> np.ndarray:
    """It cuts the context off at the image's edge, which is less work than our padding."""
    x1, y1, x2, y2 = _with_context(box, warp).clip(min=0).astype(int)
    return cv2.resize(image[y1 : y2 + 1, x1 : x2 + 1], (warp.size, warp.size))


def _normalised(pixels: torch.Tensor, warp: Warp) -> torch.Tensor:
    mean, std = (
        torch.tensor(part, device=pixels.device)[:, None, None] for part in (warp.mean, warp.std)
    )
    return pixels.float().sub_(255 * mean).div_(255 * std)
