"""Image classifiers, seen as a series of named feature layers.

Every backbone has `pool5`, its last spatial grid, and `fc7`, the vector that its classifier
reads. AlexNet and VGG also have `fc6` between them.
"""

import math
import threading
from collections.abc import Collection, Mapping
from typing import Any

import torch
import torchvision
from torch import nn

from ..errors import RcnnError, listed

_PAPER_NETWORKS = {"alexnet": 227, "vgg16": 224, "vgg19": 224}
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TORCHVISION = "torchvision/"
_POOL5_WIDTH = 9216  # AlexNet's. Other networks' grids are pooled to 3 x 3, or less to fit it.


class Backbone(nn.Module):
    """`net` keeps its library's tensor names, so that users' weight files fit it."""

    layers: tuple[str, ...] = ("pool5", "fc7")
    derived: tuple[str, ...] = ()  # the layers that follow from pool5 alone
    net: Any

    def __init__(
        self,
        name: str,
        size: int,
        mean: tuple[float, ...] = _IMAGENET_MEAN,
        std: tuple[float, ...] = _IMAGENET_STD,
    ) -> None:
        super().__init__()
        self.name, self.size, self.mean, self.std = name, size, mean, std

    def forward(self, batch: torch.Tensor, layers: Collection[str]) -> dict[str, torch.Tensor]:
        """Each of `layers` from one pass: pool5 as N x channels x rows x columns, others flat."""
        grid, top = self._grid_and_top(batch)
        features = {"fc7": top}
        if "pool5" in layers:
            features["pool5"] = _pooled(grid)
        return {layer: features[layer] for layer in layers}

    def derive(self, pool5: torch.Tensor, layers: Collection[str]) -> dict[str, torch.Tensor]:
        """Those of `layers` that are `derived`, from flat pool5 features."""
        return {}

    @torch.no_grad()
    def shape(self, layer: str) -> tuple[int, ...]:
        """The shape of one region's features. Call it before moving to a device."""
        try:
            features = self.eval()(torch.zeros(1, 3, self.size, self.size), [layer])
        except (RuntimeError, AssertionError) as error:
            reason = str(error).partition("\n")[0]
            raise RcnnError(f"{self.name} cannot take warp.size={self.size}: {reason}") from None
        return tuple(features[layer].shape[1:])

    def _grid_and_top(self, batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        raise NotImplementedError

    def download(self) -> Mapping[str, torch.Tensor]:
        """The publisher's pretrained weights."""
        choice: Any = torchvision.models.get_model_weights(self.name.removeprefix(_TORCHVISION))
        return choice.DEFAULT.get_state_dict(check_hash=True)

    def adapt(self, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """A weight file's tensors, named and shaped as `net` wants them."""
        return dict(weights)

    def tensors_for(self, layer: str) -> list[str]:
        """The names of the tensors that computing `layer` needs."""
        if layer not in self.layers:
            raise RcnnError(f"{self.name} has no layer {layer}, only {listed(self.layers)}")
        return [name for name in self.net.state_dict() if not name.endswith("num_batches_tracked")]

    def load(self, weights: Mapping[str, torch.Tensor], layers: Collection[str]) -> None:
        """Take `weights` as they are, with no copy. Those past `layers` may be absent."""
        own = self.net.state_dict()
        needed = dict.fromkeys(name for layer in layers for name in self.tensors_for(layer))
        if missing := [name for name in needed if name not in weights]:
            raise RcnnError(f"the weights of {self.name} lack {listed(missing)}")
        if misfits := [name for name in needed if weights[name].shape != own[name].shape]:
            raise RcnnError(
                f"these weights have the wrong shape for {self.name}: {listed(misfits)}"
            )
        self.net.load_state_dict({n: weights[n] for n in needed}, strict=False, assign=True)


def create_backbone(name: str, size: int | None = None) -> Backbone:
    """The network called `name`, for `size` x `size` input or its own size, without weights."""
    if name in _PAPER_NETWORKS:
        return _PaperNetwork(name, size or _PAPER_NETWORKS[name])
    if not name.startswith(_TORCHVISION):
        import timm  # Slow to import, and the paper's networks do without it.

        if timm.is_model(name):
            return _TimmNetwork(name, size)
    if name.removeprefix(_TORCHVISION) in torchvision.models.list_models(torchvision.models):
        return _TorchvisionNetwork(name, size)
    raise RcnnError(f"backbone.name: neither timm nor torchvision has a classifier {name!r}")


class _PaperNetwork(Backbone):
    layers = ("pool5", "fc6", "fc7")
    derived = ("fc6", "fc7")

    def __init__(self, name: str, size: int) -> None:
        super().__init__(name, size)
        with torch.device("meta"):  # Drawing 138 million weights only to replace them is slow.
            self.net = torchvision.models.get_model(name)
        linear = [i for i, part in enumerate(self.net.classifier) if isinstance(part, nn.Linear)]
        self.fc6, self.fc7, end = linear
        self.net.classifier = self.net.classifier[:end]

    def forward(self, batch: torch.Tensor, layers: Collection[str]) -> dict[str, torch.Tensor]:
        pool5 = _averaged(self.net.features(batch), self.net.avgpool.output_size[0])
        features = {"pool5": pool5} | self.derive(pool5.flatten(1), layers)
        return {layer: features[layer] for layer in layers}

    def derive(self, pool5: torch.Tensor, layers: Collection[str]) -> dict[str, torch.Tensor]:
        features = {}
        if "fc6" in layers or "fc7" in layers:
            features["fc6"] = self.net.classifier[: self.fc7](pool5)
        if "fc7" in layers:
            features["fc7"] = self.net.classifier[self.fc7 :](features["fc6"])
        return {layer: values for layer, values in features.items() if layer in layers}

    def download(self) -> Mapping[str, torch.Tensor]:
        if self.name == "alexnet":
            return super().download()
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


class _TimmNetwork(Backbone):
    def __init__(self, name: str, size: int | None) -> None:
        import timm

        try:
            config = timm.get_pretrained_cfg(name)
        except RuntimeError as error:
            raise RcnnError(f"backbone.name: {error}") from None
        assert config is not None
        super().__init__(name, size or config.input_size[-1], config.mean, config.std)
        self.options: dict[str, Any] = {"num_classes": 0}
        if config.fixed_input_size:
            self.options["img_size"] = self.size
        self.net = timm.create_model(name, **self.options)

    def _grid_and_top(self, batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        grid = self.net.forward_features(batch)
        top = self.net.forward_head(grid, pre_logits=True)
        channels_last = grid.ndim == 4 and getattr(self.net, "output_fmt", None) == "NHWC"
        return grid.permute(0, 3, 1, 2) if channels_last else grid, top

    def download(self) -> Mapping[str, torch.Tensor]:
        import timm

        return timm.create_model(self.name, pretrained=True, **self.options).state_dict()

    def adapt(self, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        from timm.layers.pos_embed import resample_abs_pos_embed
        from timm.models.vision_transformer import VisionTransformer

        adapted, net = dict(weights), self.net
        if isinstance(net, VisionTransformer) and "pos_embed" in adapted:
            adapted["pos_embed"] = resample_abs_pos_embed(
                adapted["pos_embed"],
                list(self.net.patch_embed.grid_size),
                num_prefix_tokens=0 if net.no_embed_class else net.num_prefix_tokens,
            )
        return adapted


class _TorchvisionNetwork(Backbone):
    def __init__(self, name: str, size: int | None) -> None:
        model = name.removeprefix(_TORCHVISION)
        choice: Any = torchvision.models.get_model_weights(model)
        inputs = choice.DEFAULT.transforms()
        super().__init__(name, size or inputs.crop_size[0], tuple(inputs.mean), tuple(inputs.std))
        # These two were trained on another normalisation, and with heads that we have no use for.
        inception = {"aux_logits": False, "transform_input": True, "init_weights": False}
        options = inception if model in ("googlenet", "inception_v3") else {}
        self.net = torchvision.models.get_model(model, **options)
        weighted = [n for n, m in self.net.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)]
        self.net.set_submodule(weighted[-1], nn.Identity())
        self._grids: dict[int, torch.Tensor] = {}  # by thread, as several run the network at once
        for part in self.net.children():
            for inner in (part, *part.children()):
                inner.register_forward_hook(self._note_grid)

    def _note_grid(self, _module: nn.Module, _inputs: object, output: torch.Tensor) -> None:
        """torchvision has no common name for the grid: it is the last output with several cells."""
        if output.ndim > 2 and output.shape[-1] > 1:
            self._grids[threading.get_ident()] = output

    def _grid_and_top(self, batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        top = self.net(batch)
        return self._grids.pop(threading.get_ident()), top

    def adapt(self, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        # DenseNet's published files say "norm.1" where its modules say "norm1".
        own = {name.replace(".", ""): name for name in self.net.state_dict()}
        exact = self.net.state_dict().keys()
        return {
            name if name in exact else own.get(name.replace(".", ""), name): tensor
            for name, tensor in weights.items()
        }


def _pooled(grid: torch.Tensor) -> torch.Tensor:
    if grid.ndim == 3:  # A transformer's tokens: class tokens first, then the square of patches.
        side = math.isqrt(grid.shape[1])
        grid = grid[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    cells = min(3, max(2, math.isqrt(_POOL5_WIDTH // grid.shape[1])))
    return _averaged(grid, cells)


def _averaged(grid: torch.Tensor, cells: int) -> torch.Tensor:
    """Adaptive average pooling as two products: Apple's MPS has it only for sizes that divide."""
    if grid.shape[2] == cells:
        return grid
    shares = nn.functional.adaptive_avg_pool1d(torch.eye(grid.shape[2]), cells).to(grid)
    return torch.einsum("ncyx,yi,xj->ncij", grid, shares, shares)
