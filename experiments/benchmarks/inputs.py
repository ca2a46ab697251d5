"""A workspace's own data, built no further than a benchmark needs."""

from collections.abc import Iterable

from ...pipeline.errors import RcnnError
from ...stages.engine.building import build
from ...stages.engine.run import Run
from ...stages.engine.workspace import Workspace


def sizes(large: int) -> list[int]:
    """A small input and a large one."""
    return sorted({max(1, large // 10), large})


def built(workspace: Workspace, stage: str, images: int, test_images: int = 1) -> Run:
    """The workspace's run if it has `stage`; else one on `images` images, without fine-tuning."""
    require_stages(workspace.run, [stage])
    with workspace.exclusive():
        run = workspace.run
        if not run.is_whole(stage):
            subset = {"data.max_train_images": images, "data.max_test_images": test_images}
            untuned = {"finetune.iterations": 0, "detect.scorer": "svm"}
            run = run.variant(subset | (untuned if "finetune" in run.stages else {}))
        build([run], stage, whole=run.stages)
    return run


def finished(workspace: Workspace, *stages: str) -> Run:
    """The workspace's run, for a benchmark of its trained model and of those `stages`."""
    run = workspace.run
    require_stages(run, stages)
    if workspace.staleness("detect"):
        raise RcnnError("it measures the workspace's model: call `rcnn run` first")
    with workspace.exclusive():
        build([run], "detect", whole=stages)
    return run


def require_stages(run: Run, stages: Iterable[str]) -> None:
    for stage in stages:
        if stage not in run.stages:
            raise RcnnError(f"this workspace of {run.params.method.name} has no stage {stage}")
