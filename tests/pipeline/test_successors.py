"""The successors' parts, beside torchvision's and beside figures worked by hand."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision
from rcnn.pipeline import RcnnError
from rcnn.pipeline.boxes import coding
from rcnn.pipeline.boxes.anchors import Coder, anchors
from rcnn.pipeline.detectors.map_heads import create_network
from rcnn.pipeline.features.backbones.backbone import IMAGENET_MEAN, IMAGENET_STD
from rcnn.pipeline.features.backbones.pretrained import as_arrays
from rcnn.pipeline.features.integers import IntegerLinear
from rcnn.pipeline.features.maps import FeatureMap, size_for
from rcnn.pipeline.features.pooled import PooledFeatures
from rcnn.pipeline.features.pooling import grown, max_pool_regions, pool_regions
from rcnn.pipeline.features.spec import MapSpec
from rcnn.pipeline.features.trunk import Trunk
from rcnn.pipeline.hardware.devices import choose_precision
from rcnn.pipeline.heads import rpn
from rcnn.pipeline.heads.dense import class_loss
from rcnn.pipeline.heads.region import RegionHead
from rcnn.pipeline.heads.spec import DenseSpec, HeadSpec, RegionSpec, RpnSpec
from rcnn.pipeline.training.adamw import AdamW
from rcnn.pipeline.training.batches import Batches, Batching, epochs_for
from rcnn.pipeline.training.end_to_end import WholeNetwork
from rcnn.pipeline.training.loop import Trainer
from rcnn.pipeline.training.on_maps import MapObjective
from rcnn.pipeline.training.targets import IGNORED, NEGATIVE, Targets, match
from support import features, picture, random_boxes, sample
from torchvision.models.detection._utils import BoxCoder, Matcher
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads, fastrcnn_loss
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.ops import box_iou, roi_align
from torchvision.transforms.functional import normalize

CPU, NONE = torch.device("cpu"), torch.empty(0, 4)
REGIONS, RPN = RegionSpec(0.5, 32, 0.25), RpnSpec(0.7, 0.3, 0.7, 30)
SPECS = {
    "fast": HeadSpec("fast", 8, 32, 2, REGIONS),
    "faster": HeadSpec("faster", 8, 32, 2, REGIONS, RPN),
    "yolo": HeadSpec("yolo", 8, 32, 2),
    "focal": HeadSpec("focal", 8, 32, 2, dense=DenseSpec("focal", 2, 0.25)),
}


def boxes_in(count, side, seed=0):
    return torch.tensor(random_boxes(np.random.default_rng(seed), count) * side / 100).float()


@pytest.mark.parametrize("bins", [1, 3, 7])
def test_pooling_is_roi_align(bins):
    cells, boxes = torch.randn(9, 13, 5), boxes_in(50, 18) - 3  # Some hang over every edge.
    expected = roi_align(
        cells.permute(2, 0, 1)[None], [boxes], bins, sampling_ratio=4, aligned=True
    )
    assert torch.allclose(pool_regions(cells, boxes, bins).permute(0, 3, 1, 2), expected, atol=1e-5)


def test_pooled_rows_are_the_same_alone_and_among_all():
    cells = FeatureMap(features(np.random.default_rng(0).normal(size=(35, 6))), 5, 7)
    boxes = random_boxes(np.random.default_rng(0), 70)
    some, every = (PooledFeatures(cells, boxes, (100, 100)) for _ in range(2))
    assert (len(every), every.width, some[:0].codes.shape) == (70, 54, (0, 54))
    assert np.allclose(some[np.array([3, 69])].decode(), every.decode()[[3, 69]], atol=0.02)


def test_pooled_rows_are_roi_align_of_the_grown_boxes():
    rng = np.random.default_rng(0)
    cells, boxes = FeatureMap(features(rng.normal(size=(35, 6))), 5, 7), random_boxes(rng, 70)
    regions = grown(torch.tensor(boxes * cells.cells_a_pixel(100, 100)).float())
    expected = pool_regions(torch.tensor(cells.decode()), regions, 3).flatten(1)
    assert np.allclose(PooledFeatures(cells, boxes, (100, 100)).decode(), expected, atol=0.015)


def test_max_pooling_takes_each_bins_own_cells():
    cells = torch.randn(9, 13, 5)
    [found] = max_pool_regions(cells, torch.tensor([[2.2, 0.9, 10.3, 7]]), 2)
    assert torch.equal(found, torch.max_pool2d(cells[1:7, 2:10].permute(2, 0, 1), (3, 4)))


def test_anchors_are_torchvisions():
    sides, shapes, stride = (32, 64), (0.25, 1, 4), 16
    images = ImageList(torch.zeros(1, 3, 3 * stride, 5 * stride), [(0, 0)])
    [expected] = AnchorGenerator((sides,), (shapes,))(images, [torch.zeros(1, 1, 3, 5)])
    found = anchors(3, 5, [side / stride for side in sides], shapes, CPU)
    assert torch.equal((found - 0.5) * stride, expected)  # Ours are centred on their cells.


def test_box_coding_is_the_same_in_torch_numpy_and_torchvision():
    boxes, targets = boxes_in(20, 100), boxes_in(20, 100, seed=1)
    offsets = Coder(10, 5).encode(boxes, targets)
    expected = coding.encode(boxes.numpy(), targets.numpy()) * (10, 10, 5, 5)
    assert np.allclose(offsets, expected, atol=1e-4)
    assert torch.allclose(Coder(10, 5).decode(boxes, offsets), targets, atol=1e-3)
    assert torch.allclose(
        offsets, BoxCoder((10, 10, 5, 5)).encode_single(targets, boxes), atol=1e-4
    )


@pytest.mark.parametrize("every_object", [False, True])
def test_matching_is_torchvisions(every_object):
    boxes, truth = boxes_in(500, 100), boxes_in(6, 100, seed=1)
    found = match(
        boxes, Targets(0, 0, truth, NONE, NONE, NONE), 0.7, 0.3, every_object=every_object
    )
    assert torch.equal(found, Matcher(0.7, 0.3, every_object)(box_iou(truth, boxes)))


def targets_with(truth, labels=None):
    return Targets(9, 13, truth, labels, NONE, NONE)


def test_the_region_heads_losses_are_torchvisions(monkeypatch):
    monkeypatch.setattr("rcnn.pipeline.heads.region._SHAKEN_COPIES", 0)
    head, cells = RegionHead(4, 3, RegionSpec(0.5, 1000, 0.5)), torch.randn(9, 13, 4)
    torch.nn.init.normal_(head.offsets.weight)
    truth, labels = boxes_in(3, 9), torch.tensor([2, 0, 1])
    proposals = torch.cat([truth + 0.1, boxes_in(60, 9, seed=1)])
    found = head.losses([cells], [proposals], [targets_with(truth, labels)])

    # With room for every region, neither side's sampling has a choice.
    theirs = RoIHeads(None, None, None, 0.5, 0.5, 1000, 0.5, None, 0, 0, 0)
    [regions], _, classes, wanted = theirs.select_training_samples(
        [proposals], [{"boxes": truth, "labels": labels + 1}]
    )
    logits, offsets = head([cells], [regions])
    expected = fastrcnn_loss(logits, offsets.repeat(1, 4), classes, wanted)
    assert found["classes"].item() == pytest.approx(expected[0].item(), rel=1e-4)
    # Its smooth L1 turns at 1/9 and ours at 1/10, which moves each term by at most 1/180.
    assert found["boxes"].item() == pytest.approx(expected[1].item(), abs=4 / 180 / 4)


def test_the_rpns_losses_are_torchvisions(monkeypatch):
    monkeypatch.setattr(rpn, "_SAMPLED", 10_000)
    outputs, truth = torch.randn(9, 13, 12, 5), boxes_in(3, 9)
    found = rpn.ProposalNetwork(4, RPN).losses([outputs], [targets_with(truth)])

    counts = {"training": 1, "testing": 1}
    theirs = RegionProposalNetwork(None, None, 0.7, 0.3, 10_000, 0.5, counts, counts, 0.7)
    own, flat = [anchors(9, 13, rpn.SIDES, rpn.SHAPES, CPU)], outputs.flatten(0, 2)
    [labels], objects = theirs.assign_targets_to_anchors(own, [{"boxes": truth}])
    wanted = theirs.box_coder.encode(objects, own)
    objectness, errors = theirs.compute_loss(flat[:, 0], flat[:, 1:], [labels], wanted)
    assert found["objectness"].item() == pytest.approx(objectness.item(), rel=1e-4)
    # It divides by all the sampled anchors, and we by twice the positive ones.
    weight = (labels >= 0).sum() / (2 * (labels == 1).sum())
    assert found["anchors"].item() == pytest.approx((errors * weight).item(), abs=4 / 180 / 2)


def test_a_box_inside_a_crowd_or_over_it_is_no_negative():
    boxes = torch.tensor([[1.0, 1, 3, 3], [8, 8, 14, 14], [0, 0, 18, 18]])
    targets = Targets(0, 0, NONE, NONE, torch.tensor([[0.0, 0, 10, 10]]), NONE)
    assert match(boxes, targets, 0.5, 0.5).tolist() == [IGNORED, NEGATIVE, IGNORED]


@pytest.mark.parametrize(
    ("imbalance", "weight"),
    [("none", 500), ("sampling", 128), ("hard_mining", 128), ("focal", 0.25 * (0.25 + 499 * 0.75))],
)
def test_the_class_loss_of_undecided_cells_worked_by_hand(imbalance, weight):
    matches = torch.tensor([0] + [NEGATIVE] * 499 + [IGNORED] * 50)
    labels, spec = (matches == 0).float()[:, None], DenseSpec(imbalance, 2, 0.25)
    assert class_loss(torch.zeros(550, 1), labels, matches, spec) == pytest.approx(
        weight * np.log(2)
    )


@pytest.mark.parametrize(
    ("name", "make", "shape"),
    [
        ("test_vit", lambda: timm.create_model("test_vit"), (6, 8, 128)),
        ("resnet10t", lambda: timm.create_model("resnet10t"), (6, 8, 768)),
        ("torchvision/resnet18", torchvision.models.resnet18, (3, 4, 512)),
        ("alexnet", torchvision.models.alexnet, (5, 7, 256)),
    ],
)
def test_any_backbone_gives_a_map_of_any_image(name, make, shape):
    trunk = Trunk(MapSpec(name, 128, "float32"), as_arrays(make().state_dict()), "cpu")
    images = [np.array(picture(*size)) for size in ((200, 150), (1, 1), (900, 3))]
    maps = list(trunk.stream(images))
    assert maps[0].decode().shape == shape
    assert maps[0].decode().std(axis=2) == pytest.approx(1, abs=0.3)
    assert np.allclose(trunk(images[2]).decode(), maps[2].decode(), atol=0.1)


needs_integers = pytest.mark.skipif(
    choose_precision(CPU, "int8", "any") != "int8", reason="this CPU has no kernels for them"
)


@needs_integers
@pytest.mark.parametrize("seed", range(3))
def test_a_layer_in_integers_stays_near_the_floats_despite_a_huge_channel(seed):
    torch.manual_seed(seed)
    layer, tokens = torch.nn.Linear(64, 48), torch.randn(1, 30, 64) * torch.rand(30, 1)
    tokens[..., 5] += 300
    with torch.inference_mode():
        found, expected = IntegerLinear(layer)(tokens), layer(tokens)
    assert (found - expected).norm() < 0.02 * (expected - expected.mean(dim=1)).norm()


@needs_integers
def test_only_a_transformers_maps_are_made_in_integers():
    def trunk(name, precision):
        torch.manual_seed(0)
        weights = as_arrays(timm.create_model(name).state_dict())
        return Trunk(MapSpec(name, 128, precision), weights, "cpu")

    image = np.array(picture(200, 150))
    integers, floats = (trunk("test_vit", each)(image).decode() for each in ("int8", "float32"))
    assert 0 < np.abs(integers - floats).mean() < 0.03
    with pytest.raises(RcnnError, match="only for timm's plain vision transformers"):
        trunk("test_resnet", "int8")


@pytest.mark.parametrize(
    ("kernels", "asked", "trunk", "chosen"),
    [
        ("AVX2", "auto", "vit_small_patch14_dinov2.lvd142m", "int8"),
        ("AVX2", "auto", "vit_base_patch16_224", "float32"),
        ("AVX2", "int8", "", "float32"),
        ("DEFAULT", "int8", "test_vit", "float32"),
    ],
)
def test_integers_are_chosen_only_where_they_run(monkeypatch, kernels, asked, trunk, chosen):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: kernels)
    assert choose_precision(CPU, asked, trunk) == chosen


def test_the_papers_head_is_the_backbones_own_classifier_on_a_whole_image():
    torch.manual_seed(0)
    net = torchvision.models.alexnet().eval()
    start = {k: v for k, v in as_arrays(net.state_dict()).items() if "classifier.6" not in k}
    spec = HeadSpec("fast", 256, 256, 2, RegionSpec(0.5, 8, 0.25, fc6_bins=6))
    whole = WholeNetwork(MapSpec("alexnet", 128, "float32"), spec, start, seed=0).eval()
    pixels = torch.randint(256, (112, 112, 3), dtype=torch.uint8)  # Its last map is 6 x 6.
    with torch.no_grad():
        logits, _ = whole.heads.head([whole.trunk(pixels)], [torch.tensor([[0.0, 0, 6, 6]])])
        batch = normalize(pixels.permute(2, 0, 1)[None] / 255, IMAGENET_MEAN, IMAGENET_STD)
        fc7 = net.classifier[:6](net.features[:-1](batch).flatten(1))
        assert torch.allclose(logits, whole.heads.head.classes(fc7), atol=1e-6)
    frozen = [name for name, each in whole.named_parameters() if not each.requires_grad]
    assert frozen == [f"trunk.backbone.net.features.0.{kind}" for kind in ("weight", "bias")]
    schedule = AdamW(10, 1, 0, whole.pretrained, 0.01)
    groups = schedule.optimiser(whole).param_groups
    assert sum(len(group["params"]) for group in groups if group["factor"] == 1) == 4


def test_small_objects_get_a_finer_map():
    sizes = [size_for([sample([(0, 0, side, 90)])]) for side in (50, 4, 1)]
    assert (sizes, size_for([sample()])) == ([392, 504, 784], 392)
    common, rare = sample([(0, 0, 50, 90)] * 200), sample([(0, 0, 6, 90)] * 10, [1] * 10)
    assert size_for([common, rare]) == 504


def test_few_images_get_more_epochs_and_crowded_ones_fewer():
    plain, crowded = sample([(0, 0, 9, 9)]), sample([(0, 0, 9, 9)] * 16)
    datasets = [plain] * 5000, [plain] * 250, [crowded] * 250
    assert list(map(epochs_for, datasets)) == [8, 23, 14]


def squares(count):
    """Synthetic maps of several shapes, in which an object lights its class's channel."""
    rng, samples, maps = np.random.default_rng(0), [], {}
    for index in range(count):
        rows, columns, label = *rng.integers(10, 13, 2), index % 2
        x, y = rng.integers(0, 5, 2)
        cells = rng.normal(0, 0.1, (rows, columns, 8))
        is_empty = index == 0
        cells[y : y + 4, x : x + 5, label] += 2 * (not is_empty)
        boxes = [(10 * x, 10 * y, 10 * x + 50, 10 * y + 40)] * (not is_empty)
        size = 10 * columns, 10 * rows
        samples.append(sample(boxes, [label] * len(boxes), id=str(index), size=size))
        maps[str(index)] = FeatureMap(features(cells.reshape(-1, 8)), rows, columns)
    return samples, maps


WINDOWS = np.array([(x, y, x + 48, y + 44) for x in range(0, 70, 12) for y in range(0, 60, 12)])


def trainer(method, epochs):
    samples, maps = squares(16)
    network, batching = create_network(SPECS[method]), Batching(epochs, 4, True, 0)
    objective = MapObjective(network, Batches(batching, samples, [WINDOWS] * 16), maps.__getitem__)
    schedule = AdamW(len(objective.batches), 0.005, 0.05)
    return Trainer(objective, schedule, seed=0, device=CPU, precision="float32")


@pytest.mark.parametrize("method", SPECS)
def test_each_learns_to_find_an_object_that_it_has_not_seen(method):
    made = trainer(method, 80 if method == "yolo" else 30)
    list(made.steps())
    samples, maps = squares(22)
    regions = torch.tensor(WINDOWS / 10).float() if method == "fast" else None
    hits = 0
    for unseen in samples[16:]:
        with torch.no_grad():
            found = made.model.eval().predict(torch.tensor(maps[unseen.id].decode()), regions)[0]
        best, label = divmod(found.scores.argmax().item(), 2)
        fit = box_iou(10 * found.boxes[[best]], torch.tensor(unseen.boxes)).item()
        hits += label == unseen.labels[0] and fit > 0.5
    assert hits >= 5


@pytest.mark.parametrize("method", ["fast", "faster"])
def test_a_gpus_padding_changes_neither_loss_nor_gradient(method, monkeypatch):
    # With room for every row, no sample has a choice.
    monkeypatch.setattr(rpn, "_SAMPLED", 10_000)
    monkeypatch.setitem(SPECS, method, replace(SPECS[method], regions=RegionSpec(0.5, 500, 0.5)))
    objective, results = trainer(method, 1).objective, []
    for is_padded in (False, True):
        for module in ("heads.rpn", "training.targets"):
            monkeypatch.setattr(f"rcnn.pipeline.{module}.wants_padding", lambda _, a=is_padded: a)
        monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
        torch.manual_seed(0)
        losses = torch.stack([*objective.losses(objective.batch(0)).values()])
        results.append((losses, torch.autograd.grad(losses.sum(), objective.model.parameters())))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("method", SPECS)
def test_a_resumed_training_ends_with_the_same_weights(method):
    whole, first, second = (trainer(method, 2) for _ in range(3))
    list(whole.steps())
    list(zip(range(3), first.steps()))
    second.resume(*first.checkpoint())
    assert len(list(second.steps())) == 5
    np.testing.assert_equal(second.checkpoint(), whole.checkpoint())


def test_an_epoch_has_every_image_once_and_padding_changes_no_cell():
    objective = trainer("focal", 2).objective
    assert sorted(int(each.sample.id) for step in range(4) for each in objective.batches[step]) == [
        *range(16)
    ]
    network, (maps, *targets) = objective.model.eval(), objective.batch(0)
    with torch.no_grad():
        for padded, shared, (rows, columns, *_) in zip(
            maps, network.shared(maps, targets), targets
        ):
            alone = network.neck(padded[None, :rows, :columns])[0]
            assert torch.allclose(shared[:rows, :columns], alone, atol=1e-5)


def test_mirrored_maps_have_mirrored_boxes():
    objective = trainer("focal", 3).objective
    for step in range(12):
        maps, *targets = objective.batch(step)
        for cells, own in zip(maps, targets):
            for (x1, y1, x2, y2), label in zip(own.gt_boxes.round().int(), own.gt_labels):
                assert cells[y1:y2, x1:x2, label].min() > 1
