"""The paper's networks, AlexNet and VGG: convolutions up to pool5, then fc6 and fc7."""

from collections.abc import Collection, Mapping

import torch
from torch import nn

from .backbone import Backbone, average_pool

SIZES = {"alexnet": 227, "vgg16": 224, "vgg19": 224}
_ALEXNETS_FIRST_BLOCK, _VGGS_FIRST_TWO_BLOCKS = 3, 10  # in modules
_VGG_DEPTHS = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}
_VGG_WIDTHS, _FC_WIDTH = (64, 128, 256, 512, 512), 4096


class PaperBackbone(Backbone):
    layers = ("pool5", "fc6", "fc7")
    derived = ("fc6", "fc7")

    def __init__(self, name: str, size: int) -> None:
        super().__init__(name, size)
        with torch.device("meta"):  # Drawing 138 million weights only to replace them is slow.
            self.net = _alexnet() if name == "alexnet" else _vgg(_VGG_DEPTHS[name])
        self.fc6, self.fc7 = (
            i for i, part in enumerate(self.net.classifier) if isinstance(part, nn.Linear)
        )
        self.cells = 6 if name == "alexnet" else 7  # along a side of pool5

    def forward(self, batch: torch.Tensor, layers: Collection[str]) -> dict[str, torch.Tensor]:
        pool5 = average_pool(self.net.features(batch), self.cells)
        features = {"pool5": pool5} | self.derive(pool5.flatten(1), layers)
        return {layer: features[layer] for layer in layers}

    def feature_maps(self, batch: torch.Tensor) -> list[torch.Tensor]:
        return [self.net.features[:-1](batch)]  # The successors pool from the last convolution.

    def freeze_first_layers(self) -> None:
        end = _ALEXNETS_FIRST_BLOCK if self.name == "alexnet" else _VGGS_FIRST_TWO_BLOCKS
        self.net.features[:end].requires_grad_(False)

    def derive(self, pool5: torch.Tensor, layers: Collection[str]) -> dict[str, torch.Tensor]:
        features = {}
        if "fc6" in layers or "fc7" in layers:
            features["fc6"] = self.net.classifier[: self.fc7](pool5)
        if "fc7" in layers:
            features["fc7"] = self.net.classifier[self.fc7 :](features["fc6"])
        return {layer: values for layer, values in features.items() if layer in layers}

    def download(self) -> Mapping[str, torch.Tensor]:
        if self.name == "alexnet":
            from torchvision.models import AlexNet_Weights

            return AlexNet_Weights.DEFAULT.get_state_dict(check_hash=True)
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        return load_file(hf_hub_download(f"timm/{self.name}.tv_in1k", "model.safetensors"))

    def adapt(self, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        adapted = dict(weights)
        # timm holds torchvision's VGG weights with fc6 and fc7 as convolutions.
        for theirs, index in (("pre_logits.fc1", self.fc6), ("pre_logits.fc2", self.fc7)):
            for kind in ("weight", "bias"):
                if (tensor := adapted.pop(f"{theirs}.{kind}", None)) is not None:
                    adapted[f"classifier.{index}.{kind}"] = tensor.reshape(
                        len(tensor), -1
                    ).squeeze()
        return adapted

    def tensors_for(self, layer: str) -> list[str]:
        later = {"pool5": ("classifier.",), "fc6": (f"classifier.{self.fc7}.",)}.get(layer, ())
        return [name for name in super().tensors_for(layer) if not name.startswith(later)]

    def load(self, weights: Mapping[str, torch.Tensor], layers: Collection[str]) -> None:
        super().load(weights, layers)
        for index in (self.fc6, self.fc7):
            if self.net.classifier[index].weight.is_meta:
                self.net.classifier[index] = nn.Identity()


# Each layer has the place that it has in torchvision's network, since that names its weights.
def _alexnet() -> nn.Module:
    features = [
        *(*_convolution(3, 64, 11, stride=4, padding=2), nn.MaxPool2d(3, 2)),
        *(*_convolution(64, 192, 5, padding=2), nn.MaxPool2d(3, 2)),
        *(*_convolution(192, 384), *_convolution(384, 256), *_convolution(256, 256)),
        nn.MaxPool2d(3, 2),
    ]
    return _network(features, [nn.Identity(), *_fc6_and_fc7(256 * 6 * 6)])


def _vgg(depths: tuple[int, ...]) -> nn.Module:
    features, channels = [], 3
    for depth, width in zip(depths, _VGG_WIDTHS):
        for _ in range(depth):
            features += _convolution(channels, width)
            channels = width
        features.append(nn.MaxPool2d(2))
    return _network(features, _fc6_and_fc7(channels * 7 * 7))


def _convolution(
    inputs: int, outputs: int, side: int = 3, *, stride: int = 1, padding: int = 1
) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, side, stride, padding), nn.ReLU(inplace=True)]


def _fc6_and_fc7(inputs: int) -> list[nn.Module]:
    """Dropout follows each, as in the original. In torchvision's AlexNet it precedes them."""
    layers = nn.Linear(inputs, _FC_WIDTH), nn.Linear(_FC_WIDTH, _FC_WIDTH)
    return [part for layer in layers for part in (layer, nn.ReLU(inplace=True), nn.Dropout())]


def _network(features: list[nn.Module], classifier: list[nn.Module]) -> nn.Module:
    return nn.ModuleDict(
        {"features": nn.Sequential(*features), "classifier": nn.Sequential(*classifier)}
    )
