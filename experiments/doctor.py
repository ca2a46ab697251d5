"""What `rcnn doctor` finds out."""

import subprocess
from collections.abc import Iterator
from contextlib import suppress

import torch
import torchvision

from ..pipeline.features.backbones.pretrained import as_arrays
from ..pipeline.features.spec import NetworkSpec
from ..pipeline.hardware.devices import choose_precision, device_name, every_device, seeded
from ..pipeline.training.finetuning import Start
from ..stages import finetune, maps
from ..stages.engine.building import build
from ..stages.engine.run import Run
from ..stages.machine import Machine
from .self_test import Check, check_classic, check_maps

_DRIVER_QUERY = "nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"


def installation() -> dict[str, str]:
    """It needs no working device, and so can be shown before the error of one."""
    built_for, driver = "no CUDA", "none found"
    if torch.version.cuda:
        built_for = f"CUDA {torch.version.cuda}, {torch._C._cuda_getArchFlags()}"
    with suppress(OSError, subprocess.SubprocessError, IndexError):
        driver = subprocess.check_output(_DRIVER_QUERY, text=True, timeout=10).split()[0]
    return {"torch": f"{torch.__version__}, built for {built_for}", "NVIDIA driver": driver}


def hardware(machine: Machine, run: Run | None) -> dict[str, str]:
    devices = list(map(torch.device, every_device(machine.device)))
    asked = run.params.backbone.precision if run else "auto"
    trunk = run.params.backbone.name if run and "features" not in run.stages else ""
    return {
        "CPU": f"{machine.cores} cores with {torch.backends.cpu.get_cpu_capability()}",
        "device": ", ".join(map(device_name, devices)),
        "precision": choose_precision(devices[0], asked, trunk),
    }


def self_test(device: torch.device, run: Run | None) -> Iterator[tuple[str, Check]]:
    """Each check, after the name of its network. That is the run's own, where it can be."""
    if run:
        build([run], "prepare")
    if run and "features" in run.stages:
        name, (start, _) = run.params.backbone.name, finetune.pretrained(run)
    else:
        with seeded(torch.device("cpu"), 0):
            weights = as_arrays(torchvision.models.alexnet().state_dict())
        spec = NetworkSpec(
            "alexnet", 227, 16, "warp", run.params.backbone.precision if run else "auto"
        )
        name, start = "alexnet with random weights", Start(spec, weights, 1, None)
    yield from ((name, check) for check in check_classic(start, device))
    if run and "features" not in run.stages:
        spec = maps.map_spec(run)
        yield spec.name, check_maps(spec, maps.pretrained(run, "detect")[1], device)
