"""`rcnn detect` on one image in a new process, beside the import of torch that it cannot avoid."""

import subprocess
import sys
from collections.abc import Iterator
from tempfile import TemporaryDirectory

import numpy as np

from ...pipeline.detectors.detector import Detector
from ...stages.engine.workspace import Workspace
from ...stages.results.reading import split_of
from .inputs import finished
from .timing import Result, Turns

_TURNS = 5
# As the command has it, so that the baseline gains as much from the collector's rest.
_IMPORT = "import atexit, gc; gc.set_threshold(100_000); atexit.register(gc.freeze); import torch"


def cold(workspace: Workspace, images: int) -> Iterator[Result]:
    run, model = finished(workspace), workspace.results / "model.safetensors"
    image, plugins = run.image_folder / split_of(run).scored[0].file, run.every_plugin
    detector = Detector.load(model, run.machine.device, plugins=plugins)
    detector(image)

    def python(*arguments: object) -> None:
        command = [sys.executable, *map(str, arguments)]
        subprocess.run(command, cwd=workspace.folder, capture_output=True, check=True)

    options = [f"--plugin={name}" for name in plugins]
    options += [f"--device={run.machine.device}"] if run.machine.device else []
    with TemporaryDirectory() as out:
        turns = Turns(
            range(_TURNS),
            lambda _: python("-m", "rcnn.cli", "detect", model, image, "--out", out, *options),
            lambda _: python("-c", _IMPORT),
            lambda _: detector(image),
        )
    whole, importing, detecting = np.median(turns.seconds, axis=1)
    rest = whole - importing - detecting
    yield Result(
        "cold, rcnn detect on one image",
        whole,
        note=f"importing torch takes {importing:.2f} s, the detection {detecting:.2f} s, and the "
        f"rest {rest:.2f} s: {rest / importing:.2f} times that import",
    )
