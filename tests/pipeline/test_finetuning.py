import tempfile
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from rcnn.pipeline import RcnnError
from rcnn.pipeline.labels import window_labels
from rcnn.pipeline.network.finetuning import Recipe, Trainer
from rcnn.pipeline.network.pretrained import as_arrays
from rcnn.pipeline.network.sampling import PixelBank, WindowPool
from rcnn.pipeline.network.spec import NetworkSpec
from rcnn.pipeline.network.warp import Windows, flat_pixels
from rcnn.stages.params import Params
from support import picture, random_boxes, sample

PAPER = Recipe(**Params().finetune.model_dump(exclude={"positive_iou"}))
SHORT = replace(PAPER, iterations=7, batch_size=16)
IMAGES = [np.array(picture(100 + 10 * seed, 100, seed)) for seed in range(3)]
POOL = WindowPool(
    range(3),
    [random_boxes(np.random.default_rng(seed), 10) for seed in range(3)],
    [np.array([1 + seed % 2] * 2 + [0] * 7 + [-1]) for seed in range(3)],
)


@pytest.fixture
def bank():
    with tempfile.TemporaryFile() as file:
        yield PixelBank(IMAGES, file, torch.device("cpu"))


def trainer(recipe=SHORT, precision="float32"):
    torch.manual_seed(0)
    weights = as_arrays(timm.create_model("test_resnet").state_dict())
    made = Trainer(NetworkSpec("test_resnet", 32, 2, "warp", precision), weights, 2, recipe, "cpu")
    made.model.backbone.net.drop_rate = 0.5  # Dropout must survive a resume too.
    return made


def test_labels_on_both_sides_of_the_threshold():
    item = sample([(0, 0, 100, 100), (200, 0, 300, 100), (400, 0, 900, 500)], [1, 0, 0], crowd=[2])
    heights = [50, 49.96, 49.9, 100]  # The second is 0.5 once rounded to three decimals.
    regions = np.array([*((0, 0, 100, h) for h in heights), (200, 0, 300, 70), (500, 0, 550, 50)])
    assert window_labels(item, regions, 2, 0.5).tolist() == [2, 2, 0, 2, 1, -1]
    assert window_labels(item, regions, 2, 0.75).tolist() == [0, 0, 0, 2, 0, -1]
    assert window_labels(sample(), regions, 2, 0.5).tolist() == [0] * 6


def test_a_batch_is_32_foreground_and_96_background_windows():
    made = trainer(PAPER)
    batches = [made.batch(POOL, step, mirror=True) for step in range(20)]
    for batch in batches:
        assert ((batch.labels > 0).sum(), (batch.labels == 0).sum()) == (32, 96)
    assert 0.45 < np.mean([batch.mirrored for batch in batches]) < 0.55
    assert not np.array_equal(batches[0].boxes, batches[1].boxes)
    assert not made.batch(POOL, 0, mirror=False).mirrored.any()


def test_the_bank_warps_as_single_images_do(bank):
    made = trainer()
    batch = made.batch(POOL, 0, mirror=False)
    for row, found in enumerate(bank.warp(made.warp, batch)):
        image = IMAGES[batch.images[row]]
        own = Windows.of_image(image, batch.boxes[[row]])
        assert torch.equal(found, made.warp(torch.from_numpy(flat_pixels(image)), own)[0])


def test_each_groups_rate_and_decay(bank):
    made = trainer()
    next(made.steps(bank, POOL))
    groups = {id(p): g for g in made.optimiser.param_groups for p in g["params"]}
    found = {
        name.removeprefix("backbone.net."): (groups[id(p)]["lr"], groups[id(p)]["weight_decay"])
        for name, p in made.model.named_parameters()
    }
    assert found["layer1.0.conv1.weight"] == (0.001, 0.0005)
    assert (found["bn1.weight"], found["bn1.bias"]) == ((0.001, 0), (0.002, 0))
    assert (found["head.weight"], found["head.bias"]) == ((0.01, 0.0005), (0.02, 0))
    assert {group["momentum"] for group in groups.values()} == {0.9}


def test_the_schedule_is_the_papers_and_scales_to_a_short_run():
    expected = pytest.approx([1e-3, 1e-4, 1e-5, 1e-6])
    assert [PAPER.rate(step) for step in (19_999, 20_000, 40_000, 69_999)] == expected
    assert [replace(PAPER, iterations=70).rate(step) for step in (19, 20, 40, 69)] == expected


def test_momentum_holds_the_rate_as_caffe_does(bank):
    made = trainer()
    bias, velocity = made.model.head.bias, 0
    expected = bias.detach().clone()
    for _ in made.steps(bank, POOL):
        velocity = 0.9 * velocity - 20 * SHORT.rate(made.step - 1) * bias.grad
        expected += velocity
    assert torch.allclose(bias, expected, atol=1e-7)


@pytest.mark.parametrize("stop", [2, 3])
def test_a_resumed_run_ends_with_the_same_weights(bank, stop):
    whole, first, second = trainer(), trainer(), trainer()
    list(whole.steps(bank, POOL))
    for _ in zip(range(stop), first.steps(bank, POOL)):
        first.held_out(bank, POOL)
    second.resume(first.checkpoint())
    assert len(list(second.steps(bank, POOL))) == 7 - stop
    np.testing.assert_equal(second.weights(), whole.weights())


@pytest.mark.parametrize(
    ("change", "moves"),
    [({}, True), ({"batch_size": 8}, False), ({"freeze_batch_norm": True}, False)],
)
def test_batch_statistics_move_unless_frozen_or_batches_are_small(bank, change, moves):
    made = trainer(replace(SHORT, **change))
    made.held_out(bank, POOL)
    assert not made.weights()[0]["bn1.running_mean"].any()
    next(made.steps(bank, POOL))
    assert made.weights()[0]["bn1.running_mean"].any() == moves


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_loss_falls(bank, precision):
    losses = list(
        trainer(replace(SHORT, iterations=15, decay_every=1), precision).steps(bank, POOL)
    )
    assert np.mean(losses[-3:]) < 0.85 * losses[0]


def test_a_loss_that_is_not_finite_stops_with_advice(bank):
    with pytest.raises(RcnnError, match=r"lower finetune\.learning_rate"):
        list(trainer(replace(SHORT, learning_rate=1e30)).steps(bank, POOL))
