"""The `rcnn` command. Commands import what they need when they run, so that it starts at once."""

import atexit
import errno
import gc
import sys

import typer

from ..pipeline.errors import RcnnError, is_out_of_memory
from . import detection, doctor, evaluation, research, speed, workspace
from .terminal import complain, show_logs

_OBJECTS_BETWEEN_COLLECTIONS = 100_000

app = typer.Typer(
    help="The R-CNN of 2014: selective search, CNN features, SVMs and box regression.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(workspace.demo, workspace.init, workspace.run, workspace.status, workspace.clean),
    *(
        research.ablate,
        research.table,
        research.lineage,
        evaluation.evaluate,
        research.units,
        speed.bench,
        doctor.doctor,
    ),
    *(detection.detect, detection.explain, workspace.scenes, workspace.digests),
):
    app.command()(command)


def main() -> None:
    # Importing torch makes very many objects that live to the end. Searching them for cycles, as
    # they come and again at the exit, would be much of a short command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    show_logs()
    try:
        app()
    except RcnnError as error:
        complain(error)
        sys.exit(1)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        complain(
            "the GPU is out of memory: end the other programs on it, or name another device, "
            "such as --device cpu. Finished work is kept"
        )
        sys.exit(1)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = ". Free some space and run again: finished work is kept" if is_full else ""
        complain(f"{error.filename}: {error.strerror}{advice}" if error.filename else error)
        sys.exit(1)
