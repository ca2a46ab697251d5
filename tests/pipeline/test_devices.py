import pytest
import torch
from rcnn.pipeline import RcnnError
from rcnn.pipeline.hardware.devices import (
    choose_device,
    every_device,
    lay_out_for_training,
    true_float32,
)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this card works")
@pytest.mark.parametrize("choose", [choose_device, every_device])
def test_a_card_that_torch_cannot_use_is_an_error_unless_the_cpu_is_named(monkeypatch, choose):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(RcnnError, match=r"update NVIDIA's driver.*--device cpu"):
        choose(None)
    assert "cpu" in str(choose("cpu"))


def test_true_float32_holds_under_a_programs_own_settings_and_gives_them_back(monkeypatch):
    backends = torch.backends
    monkeypatch.setattr(backends, "fp32_precision", "tf32")
    monkeypatch.setattr(backends.cudnn, "benchmark", True)
    with true_float32():
        assert backends.cudnn.conv.fp32_precision == backends.cuda.matmul.fp32_precision == "ieee"
        assert backends.cudnn.benchmark
    assert backends.cudnn.conv.fp32_precision == backends.cuda.matmul.fp32_precision == "tf32"
    backends.fp32_precision = "ieee"
    assert backends.cuda.matmul.fp32_precision == "ieee"


@pytest.mark.parametrize(("device", "is_last"), [("mps", False), ("cuda", True), ("cpu", True)])
def test_only_mps_trains_batch_normalisation_with_channels_first(device, is_last):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4))
    lay_out_for_training(model, torch.device(device))
    normalised = model(torch.ones(2, 6, 6, 3).permute(0, 3, 1, 2))
    assert normalised.is_contiguous(memory_format=torch.channels_last) == is_last
