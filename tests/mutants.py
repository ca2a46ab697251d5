"""Running workspaces with an edited copy of the package.

Each call is forked from a server that has imported the libraries, and nothing of ours.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

_LIBRARIES = ["torchvision", "timm", "numba", "cv2", "h5py", "scipy.linalg", "matplotlib.figure"]


def with_package(site, function, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_LIBRARIES)
    with ProcessPoolExecutor(1, context, _install, [str(site), dict(os.environ)]) as process:
        return process.submit(function, *arguments).result()


def _install(site, environment):
    os.environ.update(environment)
    sys.path.insert(0, site)
    sys.dont_write_bytecode = True  # Bytecode would miss an edit within the same second.


def update(target, *folders):
    """For each workspace, the stages that had work."""
    from rcnn.experiments.workspaces import open_workspace
    from rcnn.stages.machine import Machine

    return [open_workspace(folder, Machine(workers=1)).update(target) for folder in folders]


def stale_stages(folder):
    from rcnn.experiments.workspaces import open_workspace

    workspace = open_workspace(folder)
    return [stage for stage in workspace.run.stages if workspace.staleness(stage)]


def edit_while_running(folder, file, text):
    """The error of a run during which `file` is rewritten, just as its features start."""
    from rcnn.experiments.workspaces import open_workspace
    from rcnn.pipeline import RcnnError
    from rcnn.stages.machine import Machine

    def track(items, total, label):
        if label == "features":
            file.write_text(text)
        return items

    try:
        open_workspace(folder, Machine(workers=1, track=track)).update("evaluate")
    except RcnnError as error:
        return str(error)
