import tempfile
from dataclasses import fields

import numpy as np
import pytest
import timm
import torch
from rcnn.pipeline import RcnnError
from rcnn.pipeline.features.backbones.catalogue import create_backbone
from rcnn.pipeline.features.backbones.pretrained import as_arrays
from rcnn.pipeline.features.spec import NetworkSpec
from rcnn.pipeline.training.banks import PixelBank, RowBank
from rcnn.pipeline.training.finetuning import Start, WindowClassification
from rcnn.pipeline.training.labels import window_labels
from rcnn.pipeline.training.loop import Trainer
from rcnn.pipeline.training.sampling import Draws, Sampling, WindowPool
from rcnn.pipeline.training.sgd import Sgd
from rcnn.stages.params import Params
from support import features, picture, random_boxes, sample

PAPER = Params().finetune.model_dump()
SHORT = PAPER | {"iterations": 7, "batch_size": 16}
CPU = torch.device("cpu")
IMAGES = [np.array(picture(100 + 10 * seed, 100, seed)) for seed in range(3)]
POOL = WindowPool(
    range(3),
    [random_boxes(np.random.default_rng(seed), 10) for seed in range(3)],
    [np.array([1 + seed % 2] * 2 + [0] * 7 + [-1]) for seed in range(3)],
)


def part(kind, recipe):
    return kind(**{field.name: recipe[field.name] for field in fields(kind)})


@pytest.fixture
def trainer():
    def make(recipe=SHORT, precision="float32"):
        torch.manual_seed(0)
        weights = as_arrays(timm.create_model("test_resnet").state_dict())
        start = Start(
            NetworkSpec("test_resnet", 32, 2, "warp", precision), weights, 2, recipe["width"]
        )
        objective = WindowClassification(
            start, Draws(part(Sampling, recipe), POOL, POOL), bank, CPU
        )
        if not recipe["width"]:
            objective.model.backbone.net.drop_rate = 0.5  # Dropout must survive a resume too.
        return Trainer(objective, part(Sgd, recipe), seed=0, device=CPU, precision=precision)

    with tempfile.TemporaryFile() as file:
        bank = PixelBank(IMAGES, file, CPU)
        yield make


def test_labels_on_both_sides_of_the_threshold():
    item = sample([(0, 0, 100, 100), (200, 0, 300, 100), (400, 0, 900, 500)], [1, 0, 0], crowd=[2])
    heights = [50, 49.96, 49.9, 100]  # The second is 0.5 once rounded to three decimals.
    regions = np.array([*((0, 0, 100, h) for h in heights), (200, 0, 300, 70), (500, 0, 550, 50)])
    assert window_labels(item, regions, 2, 0.5).tolist() == [2, 2, 0, 2, 1, -1]
    assert window_labels(item, regions, 2, 0.75).tolist() == [0, 0, 0, 2, 0, -1]
    assert window_labels(sample(), regions, 2, 0.5).tolist() == [0] * 6


def test_a_batch_is_32_foreground_and_96_background_windows(trainer):
    draws = trainer(PAPER).objective.draws
    batches = list(map(draws.training, range(20)))
    for batch in batches:
        assert ((batch.labels > 0).sum(), (batch.labels == 0).sum()) == (32, 96)
    assert 0.45 < np.mean([batch.mirrored for batch in batches]) < 0.55
    assert not np.array_equal(batches[0].boxes, batches[1].boxes)
    assert not draws.held_out()[0].mirrored.any()


def test_the_bank_warps_as_single_images_do(trainer):
    made = trainer().objective
    batch = made.draws.held_out()[0]
    for row, found in enumerate(made.bank.windows(made.warp, batch)):
        [alone] = made.warp.of_image(IMAGES[batch.images[row]], batch.boxes[[row]])
        assert torch.allclose(found, alone, atol=1e-3)


def test_the_row_bank_holds_just_the_windows_that_are_drawn():
    values = np.random.default_rng(0).normal(size=(3, 10, 7))
    batches = [POOL.draw(np.random.default_rng(step), 4, 0.25, mirror=False) for step in range(3)]
    with tempfile.TemporaryFile() as file:
        bank = RowBank(batches, map(features, values), file)
        assert file.tell() == 7 * len({each for b in batches for each in zip(b.images, b.rows)})
        for batch in batches:
            assert np.allclose(
                bank.windows(None, batch), values[batch.images, batch.rows], atol=0.02
            )
            assert np.array_equal(batch.boxes, POOL.boxes[10 * batch.images + batch.rows])


def test_new_layers_learn_at_the_heads_rate_from_standardised_input(trainer):
    made = trainer(SHORT | {"width": 16})
    backbone = made.model.backbone.eval()
    pool5 = backbone(made.objective.batch(0)[0], ["pool5"])["pool5"].flatten(1)
    standard = (pool5 - backbone.new.mean) * backbone.new.gain
    assert standard.mean(dim=0).abs().max() < 1e-3
    assert standard.std().item() == pytest.approx(1, abs=1e-3)
    next(made.steps())
    rates = {id(p): g["lr"] for g in made.optimiser.param_groups for p in g["params"]}
    assert [rates[id(each.weight)] for each in (backbone.new.fc6, backbone.trunk.net.bn1)] == [
        0.01,
        0.001,
    ]


@pytest.mark.parametrize("name", ["alexnet", "vgg16"])
def test_dropout_follows_fc6_and_fc7(name):
    parts = [type(each).__name__ for each in create_backbone(name).net.classifier]
    assert [each for each in parts if each != "Identity"] == ["Linear", "ReLU", "Dropout"] * 2


def test_the_seed_alone_changes_dropout(trainer):
    def losses(seed):
        made = trainer()
        made.seed = seed  # The batches and the first weights stay those of seed 0.
        return tuple(map(float, made.steps()))

    assert losses(1) == losses(1)
    assert len({losses(seed)[0] for seed in (0, 1, 2)}) == 3


def test_each_groups_rate_and_decay(trainer):
    made = trainer()
    next(made.steps())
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
    assert [part(Sgd, PAPER).rate(step) for step in (19_999, 20_000, 40_000, 69_999)] == expected
    assert [
        part(Sgd, PAPER | {"iterations": 70}).rate(step) for step in (19, 20, 40, 69)
    ] == expected


def test_momentum_holds_the_rate_as_caffe_does(trainer):
    made = trainer()
    bias, velocity = made.model.head.bias, 0
    expected = bias.detach().clone()
    for _ in made.steps():
        velocity = 0.9 * velocity - 20 * made.schedule.rate(made.step - 1) * bias.grad
        expected += velocity
    assert torch.allclose(bias, expected, atol=1e-7)


@pytest.mark.parametrize(("stop", "width"), [(2, None), (3, None), (3, 16)])
def test_a_resumed_run_ends_with_the_same_weights(trainer, stop, width):
    whole, first, second = (trainer(SHORT | {"width": width}) for _ in range(3))
    list(whole.steps())
    for _ in zip(range(stop), first.steps()):
        first._held_out()
    second.resume(*first.checkpoint())
    assert len(list(second.steps())) == 7 - stop
    np.testing.assert_equal(second.objective.weights(), whole.objective.weights())
    assert second.curve == whole.curve


@pytest.mark.parametrize(
    ("change", "moves"),
    [({}, True), ({"batch_size": 8}, False), ({"freeze_batch_norm": True}, False)],
)
def test_batch_statistics_move_unless_frozen_or_batches_are_small(trainer, change, moves):
    made = trainer(SHORT | change)
    made._held_out()
    assert not made.objective.weights()[0]["bn1.running_mean"].any()
    next(made.steps())
    assert made.objective.weights()[0]["bn1.running_mean"].any() == moves


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_loss_falls(trainer, precision):
    losses = list(trainer(SHORT | {"iterations": 15, "decay_every": 1}, precision).steps())
    assert np.mean(losses[-3:]) < 0.85 * losses[0]


def test_a_first_step_that_overflows_leaves_the_momentum_at_zero(trainer):
    made = trainer(precision="float16")
    made._scaler = torch.GradScaler("cpu", init_scale=2.0**60)
    before = made.model.head.weight.clone()
    next(made.steps())
    assert torch.equal(made.model.head.weight, before)
    assert not any(each["momentum_buffer"].any() for each in made.optimiser.state.values())


def test_a_step_that_runs_out_of_memory_is_done_again_to_the_same_end(trainer, caplog):
    roomy, cramped = (trainer(SHORT | {"freeze_batch_norm": True}) for _ in range(2))
    faults = [torch.OutOfMemoryError("CUDA out of memory")]

    def fail(gradient):
        if faults and cramped.step == 2:
            raise faults.pop()

    cramped.model.backbone.net.bn1.weight.register_hook(fail)
    assert list(cramped.steps()) == list(roomy.steps())
    assert "activations now wait on the host" in caplog.text


def test_a_loss_that_is_not_finite_stops_with_advice(trainer):
    with pytest.raises(RcnnError, match=r"lower the learning_rate from 1e\+30"):
        list(trainer(SHORT | {"learning_rate": 1e30}).steps())


def test_the_loop_trains_any_objective_on_the_sum_of_its_losses():
    class Line:
        model = torch.nn.Linear(1, 1)

        def batch(self, step):
            x = torch.randn(8, 1, generator=torch.Generator().manual_seed(step))
            return x, 3 * x

        def losses(self, batch):
            at_zero = self.model(torch.zeros(1))
            slope = (self.model(batch[0]) - at_zero - batch[1]).square().mean()
            return {"slope": slope, "intercept": (at_zero - 2).square().sum()}

        def held_out(self, device):
            return [self.model.weight.item()]

    schedule = part(Sgd, PAPER | {"iterations": 200, "learning_rate": 0.02, "decay_every": 1})
    made = Trainer(Line(), schedule, seed=0, device=CPU, precision="float32")
    assert len(list(made.steps())) == 200
    assert [step for step, *_ in made.curve] == [50, 100, 150, 200]
    assert (made.curve[-1][2], Line.model.bias.item()) == pytest.approx((3, 2), abs=0.01)
