"""Fine-tuning as a stage: what it sees, and what tuning only the head costs."""

import math

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image, ImageOps
from rcnn.experiments import studies
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import Detector, RcnnError
from rcnn.pipeline.training.finetuning import WindowClassification
from rcnn.stages import finetune
from rcnn.stages.engine.cleaning import clean
from rcnn.stages.results.reading import dataset_of, read_detections, read_network
from rcnn.stages.results.records import FeatureIndex, Network
from safetensors.torch import load_file, save_file
from support import interrupt_after_step_3, outcome, set_params
from torchvision.ops import box_iou

HEAD = {"finetune.scope": "head", "finetune.width": 32, "finetune.iterations": 6}


def plain_window(picture, box, is_mirrored, size, context):
    """Pillow's cut of the box and its margin, from 0 to 1. A fourth channel marks the picture."""
    margin = (box[2:] - box[:2]) * context / (size - 2 * context)
    extent = [*(box[:2] - margin + 0.5), *(box[2:] + margin + 0.5)]
    window = picture.convert("RGBA").transform((size, size), Image.EXTENT, extent, Image.BILINEAR)
    return np.array(ImageOps.mirror(window) if is_mirrored else window) / 255


def test_fine_tuning_agrees_with_a_plain_loop(fresh, tiny, update, monkeypatch):
    seen, batch = [], WindowClassification.batch

    def noted(self, step):
        if not step:
            seen.append(self.model.head.weight.detach().clone())
        seen.append((self.draws.training(step), made := batch(self, step)))
        return made

    monkeypatch.setattr(WindowClassification, "batch", noted)
    changes = {"finetune.iterations": 5, "finetune.decay_every": 1, "finetune.learning_rate": 0.001}
    update(folder := fresh(changes), "finetune")
    run, (first_head, *steps) = open_workspace(folder).run, seen

    net = timm.create_model("test_resnet", num_classes=len(first_head))
    head = {"fc.weight": first_head, "fc.bias": torch.zeros(len(first_head))}
    net.load_state_dict(load_file(tiny["backbone.weights"]) | head)
    groups = [
        {
            "params": [tensor],
            "lr": 0.001 * (10 if name.startswith("fc") else 1) * (2 if "bias" in name else 1),
            "weight_decay": 0.0005 * (tensor.ndim > 1),
        }
        for name, tensor in net.named_parameters()
    ]
    optimiser, config, errors = torch.optim.SGD(groups, momentum=0.9), net.pretrained_cfg, []
    for windows, (warped, labels) in steps:
        for row, (image, _, box, is_mirrored, _) in enumerate(zip(*windows)):
            sample = dataset_of(run).train[image]
            overlaps = box_iou(torch.tensor(box[None]).double(), torch.tensor(sample.gt_boxes))[0]
            expected = 1 + sample.gt_labels[overlaps.argmax()] if overlaps.max() > 0.4995 else 0
            assert labels[row] == expected
            with Image.open(run.image_folder / sample.file) as picture:
                plain = plain_window(picture, box, is_mirrored, 64, 4)
            ours = warped[row].permute(1, 2, 0).numpy() * config["std"] + config["mean"]
            errors.append(
                abs(ours - np.where(plain[..., 3:], plain[..., :3], config["mean"])).mean()
            )
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(net(warped), torch.tensor(labels)).backward()
        optimiser.step()
    assert max(errors) < 0.03  # The original rounds a window to whole pixels, and Pillow does not.
    for name, tensor in read_network(run)[1].items():
        assert np.allclose(tensor, net.state_dict()[name], atol=1e-4), name


@pytest.mark.parametrize("changes", [{"finetune.iterations": 2}, HEAD])
def test_no_network_scores_validation_images_that_it_was_tuned_on(copied, monkeypatch, changes):
    tuned_on, draws = [], finetune.Job.draws
    monkeypatch.setattr(
        finetune.Job, "draws", lambda job: tuned_on.append({i.id for i in job.images}) or draws(job)
    )
    set_params(copied, changes)
    study, _ = studies.ablate(open_workspace(copied), ["svm.negative_iou=0.1"])
    validation, test = study.runs[:2]
    train = {sample.id for sample in dataset_of(test).train}
    assert tuned_on == [train - set(dataset_of(test).validation_ids), train]
    assert validation.result(Network).weights != test.result(Network).weights
    assert {id for each in validation.result(FeatureIndex).index for id in each.ids} == train


def test_a_head_is_tuned_and_studied_with_no_convolution(copied, tiny, update, network_regions):
    set_params(copied, HEAD)
    update(copied, "report")
    table, _ = studies.table(open_workspace(copied))
    assert [row.name for row in table.rows] == ["pool5", "fc7", "FT fc6", "FT fc7", "FT fc7 BB"]
    study, _ = studies.ablate(open_workspace(copied), ["finetune"])
    assert len({run.result(Network).weights for run in study.runs}) == 10
    set_params(copied, {"detect.scorer": "softmax"})
    update(copied)
    assert network_regions == []

    weights, pretrained = (
        read_network(open_workspace(copied).run)[1],
        load_file(tiny["backbone.weights"]),
    )
    assert all(np.array_equal(pretrained[k], v) for k, v in weights.items() if "new." not in k)
    with pytest.raises(RcnnError, match="scope is head"):
        studies.ablate(open_workspace(copied), ["finetune.mirror=false"])
    set_params(copied, {"detect.scorer": "svm", "features.layer": "pool5"})
    with pytest.raises(RcnnError, match="layer is pool5"):
        studies.ablate(open_workspace(copied), ["finetune"])


def test_each_variant_of_a_study_is_tuned_in_its_own_scope(fresh):
    axes = ["finetune.scope=network", "finetune.iterations=0"]
    study, _ = studies.ablate(open_workspace(fresh(HEAD)), axes, grid=True)
    trunks = {}
    for run in study.runs:
        own, network = run.params.finetune, run.result(Network)
        assert (network.trunk != network.weights) == (own.scope == "head" and own.iterations > 0)
        trunks.setdefault(own.scope == "network" and own.iterations > 0, set()).add(network.trunk)
    assert (len(trunks[False]), len(trunks[True] - trunks[False])) == (1, 2)


@pytest.mark.parametrize("scope", ["head", "network"])
def test_a_photograph_gets_the_pipelines_detections_through_new_layers(copied, update, scope):
    set_params(copied, HEAD | {"finetune.scope": scope, "detect.mean_per_image": 1000})
    update(copied)
    run = open_workspace(copied).run
    image, expected = dataset_of(run).test[0].read(run.image_folder), read_detections(run)
    found = Detector.load(copied / "results/model.safetensors")(image, threshold=-math.inf)
    scores = sorted(expected.scores[expected.images == 0], reverse=True)
    assert [each.score for each in found] == pytest.approx(scores, abs=1e-3)


def test_a_stopped_head_resumes_and_cleaning_spares_its_features(
    fresh, update, monkeypatch, network_regions
):
    update(calm := fresh(HEAD, "calm"))
    network_regions.clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after_step_3(patch, KeyboardInterrupt)
        update(stopped := fresh(HEAD, "stopped"))
    for target in ("finetune", "evaluate"):
        clean(open_workspace(stopped))
        update(stopped, target)
    assert len(network_regions) == 20
    assert outcome(stopped) == outcome(calm)


def test_alexnets_head_starts_from_its_own_layers(fresh, update, tmp_path):
    torch.manual_seed(0)
    save_file(
        start := torchvision.models.alexnet().state_dict(), file := tmp_path / "random.safetensors"
    )
    changes = {"backbone.name": "alexnet", "backbone.weights": str(file), "warp.size": 67}
    changes |= {"finetune.iterations": 1, "finetune.width": None, "data.max_train_images": 3}
    update(folder := fresh(HEAD | changes), "finetune")
    for name, tensor in read_network(open_workspace(folder).run)[1].items():
        assert np.allclose(tensor, start[name], atol=0.002)
        assert np.array_equal(tensor, start[name]) == name.startswith("features.")
