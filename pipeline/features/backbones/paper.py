"""The paper's networks, AlexNet and VGG: convolutions up to pool5, then fc6 and fc7."""

from collections.abc import Collection, Mapping

import torch
import torchvision
from torch import nn

from .backbone import Backbone, average_pool

SIZES = {"alexnet": 227, "vgg16": 224, "vgg19": 224}
_ALEXNETS_FIRST_BLOCK, _VGGS_FIRST_TWO_BLOCKS = 3, 10  # in modules


class PaperBackbone(Backbone):
    layers = ("pool5", "fc6", "fc7")
    derived = ("fc6", "fc7")

    def __init__(self, name: str, size: int) -> None:
        super().__init__(name, size)
        with torch.device("meta"):  # Drawing 138 million weights only to replace them is slow.
            self.net = torchvision.models.get_model(name)
        linear = [i for i, part in enumerate(self.net.classifier) if isinstance(part, nn.Linear)]
        self.fc6, self.fc7, end = linear
        self.net.classifier = self.net.classifier[:end]
        if name == "alexnet":  # torchvision's dropout precedes fc6 and fc7; the original's follows.
            self.net.classifier[0] = nn.Identity()
            self.net.classifier.append(nn.Dropout())

    def forward(self, batch: torch.Tensor, layers: Collection[str]) -> dict[str, torch.Tensor]:
        pool5 = average_pool(self.net.features(batch), self.net.avgpool.output_size[0])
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
            return torchvision.models.AlexNet_Weights.DEFAULT.get_state_dict(check_hash=True)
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
