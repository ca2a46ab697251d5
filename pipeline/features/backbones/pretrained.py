"""Pretrained weights, from their publisher or a local file. There are no random ones."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file

from ...errors import RcnnError, reason
from ..spec import Weights
from .backbone import Backbone


def pretrained_weights(backbone: Backbone, file: Path | None) -> Weights:
    """Those of the backbone's tensors that the source has, as float32."""
    tensors = backbone.adapt(_read(file) if file else _download(backbone))
    wanted = [name for name in backbone.tensors_for("fc7") if name in tensors]
    return as_arrays({name: tensors[name] for name in wanted})


def as_arrays(tensors: Mapping[str, torch.Tensor]) -> Weights:
    return {
        name: (tensor.float() if tensor.is_floating_point() else tensor)
        .contiguous()
        .numpy(force=True)
        for name, tensor in tensors.items()
    }


def as_tensors(weights: Weights) -> dict[str, torch.Tensor]:
    """They share their memory."""
    return {name: torch.from_numpy(array) for name, array in weights.items()}


def _download(backbone: Backbone) -> Mapping[str, torch.Tensor]:
    try:
        return backbone.download()
    except Exception as error:  # Each library's HTTP client has its own family of errors.
        raise RcnnError(
            f"could not download the weights of {backbone.name} ({reason(error)}); fetch them "
            "elsewhere and set backbone.weights to the .safetensors or .pth file"
        ) from None


def _read(file: Path) -> Mapping[str, torch.Tensor]:
    try:
        if file.suffix.lower() == ".safetensors":
            return load_file(file)
        tensors = torch.load(file, map_location="cpu", weights_only=True)
    except Exception:  # Reading what is not a pickle can raise almost anything.
        tensors = None
    if not isinstance(tensors, Mapping):
        raise RcnnError(f"backbone.weights: {file} is not a safetensors file or a state dict")
    return tensors
