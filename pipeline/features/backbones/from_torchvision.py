"""Any classifier of torchvision's."""

from collections.abc import Mapping
from typing import Any

import torch
import torchvision
from torch import nn
from torch.fx.experimental.optimization import fuse
from torchvision.models.feature_extraction import create_feature_extractor, get_graph_node_names

from .backbone import Backbone

PREFIX = "torchvision/"


class TorchvisionBackbone(Backbone):
    def __init__(self, name: str, size: int | None) -> None:
        model = name.removeprefix(PREFIX)
        self._published: Any = torchvision.models.get_model_weights(model)["DEFAULT"]
        inputs = self._published.transforms()
        super().__init__(name, size or inputs.crop_size[0], tuple(inputs.mean), tuple(inputs.std))
        # These two were trained on another normalisation, and with heads that we have no use for.
        inception = {"aux_logits": False, "transform_input": True, "init_weights": False}
        options = inception if model in ("googlenet", "inception_v3") else {}
        net = torchvision.models.get_model(model, **options)
        weighted = [n for n, m in net.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)]
        net.set_submodule(weighted[-1], nn.Identity())
        self.net = self._traced(net.eval())

    def _traced(self, net: nn.Module) -> nn.Module:
        """torchvision has no common name for the grid: it is the last output with several cells."""
        # Traced through, a module's buffers would become constants that no weight file names.
        leaves = [type(each) for each in net.modules() if list(each.buffers(recurse=False))]
        tracing = {"tracer_kwargs": {"leaf_modules": leaves}, "suppress_diff_warning": True}
        _, nodes = get_graph_node_names(net, **tracing)
        outputs = self._probe(create_feature_extractor(net, nodes, **tracing).eval())
        grids = [node for node, value in outputs.items() if _has_cells(value)]
        return create_feature_extractor(net, {grids[-1]: "grid", nodes[-1]: "top"}, **tracing)

    def _grid_and_top(self, batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self.net(batch)
        return outputs["grid"], outputs["top"]

    def fold_batch_norm(self) -> None:
        self.net = fuse(self.net.eval(), inplace=True, no_trace=True)

    def download(self) -> Mapping[str, torch.Tensor]:
        return self._published.get_state_dict(check_hash=True)

    def adapt(self, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        # DenseNet's published files say "norm.1" where its modules say "norm1".
        own = {name.replace(".", ""): name for name in self.net.state_dict()}
        exact = self.net.state_dict().keys()
        return {
            name if name in exact else own.get(name.replace(".", ""), name): tensor
            for name, tensor in weights.items()
        }


def _has_cells(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim > 2 and min(value.shape[-2:]) > 1
