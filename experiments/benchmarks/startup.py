"""Commands that have nothing to compute, each in a new process."""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace

from ...pipeline.errors import RcnnError
from ...stages.engine.workspace import Workspace
from .timing import Result, Turns

_TURNS = 5


def startup(workspace: Workspace, images: int) -> Iterator[Result]:
    def call(argument: str) -> None:
        command = [sys.executable, "-m", "rcnn.cli", argument]
        subprocess.run(command, cwd=workspace.folder, capture_output=True, check=True)

    for argument in ("--help", "status", "run"):
        if argument == "run" and any(map(workspace.staleness, workspace.run.stages)):
            raise RcnnError("`rcnn run` has work to do; run it first")
        result = Turns([argument] * _TURNS, call).result(f"startup, rcnn {argument}")
        yield replace(result, peak=None)  # The peak is ours, not the command's.
