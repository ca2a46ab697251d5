"""A training step of `faster`, beside torchvision's RPN and RoI heads of the same size."""

from collections.abc import Iterator

import torch
from torch import nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import MultiScaleRoIAlign

from ...pipeline.detectors.faster import FasterRcnn
from ...pipeline.errors import RcnnError
from ...pipeline.features.maps import SAMPLES
from ...pipeline.hardware.devices import choose_device, true_float32
from ...pipeline.hardware.transfers import upload
from ...pipeline.heads import region, rpn
from ...pipeline.heads.neck import Neck
from ...pipeline.heads.spec import HeadSpec
from ...pipeline.training.adamw import AdamW
from ...pipeline.training.batches import Batches, Batching
from ...pipeline.training.loop import Tensors, Trainer
from ...pipeline.training.on_maps import MapObjective
from ...stages.engine.workspace import Workspace
from ...stages.results.reading import find_maps, split_of
from ...stages.train import head_spec
from .inputs import built
from .timing import Result, Turns

_STEPS, _WARMING_STEPS = 20, 4
_STRIDE = 16  # pixels to a cell, since torchvision's parts think in pixels


def step(workspace: Workspace, images: int) -> Iterator[Result]:
    if workspace.run.params.method.name != "faster":
        raise RcnnError("it times the method faster")
    run = built(workspace, "maps", images)
    own, samples = run.params.train, split_of(run).training[:images]
    maps = {each.id: cells for shard in find_maps(run, samples) for each, cells in shard.read()}
    spec, device = (
        head_spec(run, maps[samples[0].id].cells.width),
        choose_device(run.machine.device),
    )
    steps = _WARMING_STEPS + _STEPS
    for size in sorted({1, own.batch_size}):
        batches = Batches(Batching(steps, size, own.mirror, own.seed), samples, None)
        objective = MapObjective(FasterRcnn(spec), batches, maps.__getitem__)
        schedule = AdamW(steps, own.learning_rate, own.weight_decay)
        precision = run.params.backbone.precision
        trainer = Trainer(objective, schedule, seed=0, device=device, precision=precision)
        turns = _contest(trainer, _Torchvision(spec).to(device))
        yield turns.result(
            f"step, {size} maps in {str(trainer.dtype).removeprefix('torch.')} on {device.type}",
            "torchvision's RPN and RoI heads behind the same neck, in float32",
        )


def _contest(trainer: Trainer, network: nn.Module) -> Turns:
    ours, rate = trainer.steps(), trainer.schedule.learning_rate
    optimiser = torch.optim.AdamW(network.parameters(), rate / 10, fused=True)

    @true_float32()
    def theirs(step: int) -> float:
        loss = network(upload(trainer.objective.batch(step), trainer.device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    Turns(range(_WARMING_STEPS), lambda _: next(ours).item(), theirs)
    return Turns(
        range(_WARMING_STEPS, _WARMING_STEPS + _STEPS), lambda _: next(ours).item(), theirs
    )


class _Torchvision(nn.Module):
    def __init__(self, spec: HeadSpec) -> None:
        super().__init__()
        assert spec.rpn and spec.regions
        self.neck, sides = Neck(spec.channels, spec.width), [_STRIDE * s for s in rpn.SIDES]
        self.neck.out_channels = spec.width  # type: ignore[assignment]
        whole = FasterRCNN(
            self.neck,
            rpn_anchor_generator=AnchorGenerator((tuple(sides),), (rpn.SHAPES,)),
            rpn_pre_nms_top_n_train=spec.rpn.max_boxes * rpn.CANDIDATES_A_PROPOSAL,
            rpn_post_nms_top_n_train=spec.rpn.max_boxes,
            box_roi_pool=MultiScaleRoIAlign(["0"], region.BINS, SAMPLES),
            box_head=TwoMLPHead(spec.width * region.BINS**2, region.HIDDEN),
            box_predictor=FastRCNNPredictor(region.HIDDEN, spec.classes + 1),
            box_batch_size_per_image=spec.regions.per_image,
        )
        self.rpn, self.roi_heads = whole.rpn, whole.roi_heads

    def forward(self, batch: Tensors) -> torch.Tensor:
        maps, *targets = batch
        features = {"0": self.neck(maps).permute(0, 3, 1, 2)}
        sizes = [(_STRIDE * own.rows, _STRIDE * own.columns) for own in targets]
        canvas = maps.new_empty(len(maps), 0, *(_STRIDE * side for side in maps.shape[1:3]))
        truth = [
            {"boxes": _STRIDE * own.gt_boxes, "labels": own.gt_labels.long() + 1} for own in targets
        ]
        proposals, first = self.rpn(ImageList(canvas, sizes), features, truth)
        _, second = self.roi_heads(features, proposals, sizes, truth)
        return torch.stack([*first.values(), *second.values()]).sum()
