import numpy as np
import pytest
import timm
import torch
import torchvision
from rcnn.pipeline import RcnnError
from rcnn.pipeline.features.backbones.backbone import average_pool
from rcnn.pipeline.features.backbones.catalogue import create_backbone
from rcnn.pipeline.features.backbones.pretrained import as_arrays, pretrained_weights
from rcnn.pipeline.features.spec import NetworkSpec
from rcnn.pipeline.features.warped import WarpedFeatures, load_network
from rcnn.pipeline.hardware.devices import choose_device
from rcnn.pipeline.hardware.winograd import WinogradConv
from safetensors.torch import save_file
from support import features, picture, random_boxes, write
from torch import nn

IMAGE, BOXES = np.array(picture(100, 100)), random_boxes(np.random.default_rng(0), 5)


@pytest.mark.parametrize(
    ("taps", "height", "width"),
    [(3, 13, 13), (3, 1, 2), (3, 40, 33), (5, 27, 27), (11, 227, 227), (11, 66, 45)],
)
def test_winograd_equals_the_direct_convolution_and_its_gradients(taps, height, width, monkeypatch):
    monkeypatch.setattr("rcnn.pipeline.hardware.winograd._PIXELS_TO_REPAY_A_TRANSFORM", 0)
    torch.manual_seed(0)
    conv = nn.Conv2d(3, 64, 11, 4, 2) if taps == 11 else nn.Conv2d(64, 128, taps, 1, taps // 2)
    batch = torch.randn(9, conv.in_channels, height, width, requires_grad=True)
    errors = torch.randn_like(conv(batch))

    def results(module):
        with torch.inference_mode():
            frozen = module(batch)
        output = module(batch).relu_()
        return (
            frozen,
            output,
            *torch.autograd.grad(module(batch), [batch, *module.parameters()], errors),
        )

    for found, expected in zip(results(WinogradConv(conv)), results(conv), strict=True):
        assert (found - expected).norm() < 1e-4 * expected.norm()


def test_quantisation_keeps_zeros_and_signs():
    values = np.random.default_rng(0).normal(size=(6, 50)) * [[1], [100], [1e-3], [1], [1], [0]]
    values[3:] = values[3:].clip(min=0)
    decoded = features(values).decode()
    assert (abs(decoded - values).max(axis=1) <= np.ptp(values, axis=1) / 509).all()
    assert not decoded[values == 0].any()


def _classifier_input(model, batch):
    """What the library's own model, untouched, feeds its last linear layer."""
    seen = []
    head = [each for each in model.modules() if isinstance(each, nn.Linear)][-1]
    head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with torch.no_grad():
        model.eval()(batch)
    return seen[0].numpy()


@pytest.mark.parametrize(
    ("name", "size", "make", "widths"),
    [
        ("alexnet", 227, torchvision.models.alexnet, (9216, 4096)),
        ("torchvision/resnet18", 64, torchvision.models.resnet18, (4608, 512)),
        ("shufflenet_v2_x0_5", 96, torchvision.models.shufflenet_v2_x0_5, (9216, 1024)),
        (
            "resnet10t",
            64,
            lambda: timm.create_model("resnet10t", zero_init_last=False),
            (4608, 512),
        ),
        ("test_vit", 160, lambda: timm.create_model("test_vit"), (576, 64)),
    ],
)
def test_features_equal_the_librarys_own(tmp_path, name, size, make, widths):
    torch.manual_seed(0)
    model, spec = make(), NetworkSpec(name, size, 4, "warp", "float32")
    for norm in (each for each in model.modules() if isinstance(each, nn.BatchNorm2d)):
        norm.running_mean.normal_(0, 0.1)
        norm.running_var.uniform_(0.5, 2)
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    weights = pretrained_weights(create_backbone(name, size), tmp_path / "weights.pth")
    extractor = WarpedFeatures(spec, weights, ["pool5", "fc7"], "cpu")
    found = extractor(IMAGE, BOXES)

    batch = extractor.warp.of_image(IMAGE, BOXES)
    expected = _classifier_input(model, batch)
    assert (found["pool5"].width, found["fc7"].width) == widths
    assert abs(found["fc7"].decode() - expected).max() < np.ptp(expected) / 200
    [derived] = extractor.from_pool5([found["pool5"]])
    for layer, rows in derived.items():
        np.testing.assert_equal(vars(rows.unpacked()), vars(found[layer]))


@pytest.mark.parametrize(
    ("name", "last_grid"),
    [
        ("torchvision/resnet18", "layer4"),
        ("torchvision/convnext_tiny", "features"),
        ("swin_t", "permute"),
    ],
)
def test_pool5_is_the_last_grid_and_the_tensors_keep_their_names(name, last_grid):
    model, seen = torchvision.models.get_model(name.split("/")[-1]).eval(), []
    model.get_submodule(last_grid).register_forward_hook(lambda *call: seen.append(call[-1]))
    backbone, batch = create_backbone(name, 96), torch.randn(2, 3, 96, 96)
    backbone.load(model.state_dict(), ["fc7"])
    with torch.no_grad():
        model(batch)
        assert torch.equal(backbone.eval()(batch, ["pool5"])["pool5"], seen[0])


@pytest.mark.parametrize("name", ["alexnet", "vgg16", "vgg19"])
def test_the_papers_networks_are_torchvisions(name):
    with torch.device("meta"):
        theirs, ours = torchvision.models.get_model(name), create_backbone(name).net
    assert str(ours.features) == str(theirs.features)
    shapes = [{k: v.shape for k, v in each.state_dict().items()} for each in (ours, theirs)]
    assert shapes[0] == {k: v for k, v in shapes[1].items() if not k.startswith("classifier.6")}


@pytest.mark.parametrize("name", ["alexnet", "shufflenet_v2_x0_5"])
def test_features_depend_neither_on_threads_nor_on_other_images(name):
    torch.manual_seed(0)
    weights = as_arrays(torchvision.models.get_model(name).state_dict())
    extractor = WarpedFeatures(NetworkSpec(name, 67, 4, "warp", "auto"), weights, ["pool5"], "cpu")
    rng, threads = np.random.default_rng(0), torch.get_num_threads()
    images = [np.array(picture(100, 100, seed)) for seed in range(4)]
    boxes = [random_boxes(rng, count) for count in (150, 1, 64, 65)]
    try:
        torch.set_num_threads(3)
        streamed = list(extractor.stream(images, boxes))
        assert torch.get_num_threads() == 3
        torch.set_num_threads(1)
        for image, own, found in zip(images, boxes, streamed, strict=True):
            alone = extractor(image, own)["pool5"]
            np.testing.assert_equal(vars(found["pool5"].unpacked()), vars(alone))
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(("side", "cells"), [(4, 3), (7, 2), (1, 6), (9, 3)])
def test_grids_are_pooled_as_torch_pools_them(side, cells):
    grid = torch.randn(2, 5, side, side)
    expected = nn.functional.adaptive_avg_pool2d(grid, cells)
    assert torch.allclose(average_pool(grid, cells), expected, atol=1e-6)


def test_each_network_has_its_own_size_and_normalisation():
    assert [create_backbone(name).size for name in ("alexnet", "vgg16", "test_vit")] == [
        227,
        224,
        160,
    ]
    assert create_backbone("test_vit").mean == (0.5, 0.5, 0.5)


def test_a_transformers_weights_follow_the_warp_size(tmp_path):
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "vit.safetensors")
    weights = pretrained_weights(create_backbone("test_vit", 64), tmp_path / "vit.safetensors")
    extractor = WarpedFeatures(
        NetworkSpec("test_vit", 64, 4, "warp", "bfloat16"), weights, ["fc7"], "cpu"
    )
    assert extractor(IMAGE, BOXES)["fc7"].width == 64


def test_layers_past_the_one_in_use_may_be_absent():
    spec = NetworkSpec("alexnet", 227, 16, "warp", "auto")
    convolutions = torchvision.models.alexnet().features.state_dict(prefix="features.")
    weights = as_arrays(convolutions)
    assert WarpedFeatures(spec, weights, ["pool5"], "cpu")(IMAGE, BOXES)["pool5"].width == 9216
    with pytest.raises(RcnnError, match=r"lack classifier\.1\.weight, classifier\.1\.bias$"):
        load_network(spec, weights, ["fc6"])


def test_a_failed_download_points_to_a_local_file(monkeypatch):
    def refuse(self):
        raise ConnectionError("no route")

    monkeypatch.setattr(type(create_backbone("alexnet")), "download", refuse)
    with pytest.raises(RcnnError, match=r"no route.*backbone\.weights"):
        pretrained_weights(create_backbone("alexnet"), None)


def test_mistakes_are_named(tmp_path):
    with pytest.raises(RcnnError, match="alexnot"):
        create_backbone("alexnot")
    with pytest.raises(RcnnError, match="no layer fc6"):
        create_backbone("test_resnet").tensors_for("fc6")
    with pytest.raises(RcnnError, match="abacus"):
        choose_device("abacus")
    for name in ("a.pth", "a.safetensors"):
        with pytest.raises(RcnnError, match=name):
            pretrained_weights(create_backbone("alexnet"), write(tmp_path / name, "rubbish"))


@pytest.mark.parametrize(
    ("name", "size"),
    [("test_vit", 96), ("eva02_tiny_patch14_224", 112), ("swin_tiny_patch4_window7_224", 128)],
)
def test_local_weights_at_another_size_load_as_timms_own_do(tmp_path, name, size):
    save_file(timm.create_model(name).state_dict(), file := tmp_path / "weights.safetensors")
    source = {"pretrained": True, "pretrained_cfg_overlay": {"file": str(file)}}
    expected = timm.create_model(name, img_size=size, num_classes=0, **source).state_dict()
    found = pretrained_weights(create_backbone(name, size), file)
    assert found.keys() == expected.keys()
    assert all(np.array_equal(found[key], tensor) for key, tensor in expected.items())
