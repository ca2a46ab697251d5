"""Running a study in a workspace and filing it under studies/, apart from the results."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..cache.atomic import write_atomically
from ..cache.fingerprint import fingerprint
from ..pipeline.drawing import jpeg_bytes
from ..pipeline.features.units import Unit, centre_unit
from ..stages.engine.building import build
from ..stages.engine.manifests import FORMAT, Uses
from ..stages.engine.run import Run
from ..stages.engine.workspace import Workspace
from ..stages.evaluate import details
from ..stages.features import unit_strips
from ..stages.results.reading import split_of
from ..stages.results.records import Detected, Network
from .ablation import Study, parse_axes, run_study
from .forecast.whole_run import announce
from .layer_study import LayerStudy, run_layer_study
from .lineage import Lineage, run_lineage
from .own_runs import POINTS
from .presets import require_classic
from .reports.layer_page import layer_files
from .reports.lineage_page import lineage_files
from .reports.study_page import describe, study_files


def ablate(
    workspace: Workspace, specs: Sequence[str] = (), *, grid: bool = False
) -> tuple[Study, Path]:
    """What `rcnn ablate` does. Returns the study and its folder."""
    axes = parse_axes(specs, workspace.run.params)
    with workspace.exclusive():
        announce(workspace.run, "evaluate")
        study = run_study(workspace.run, axes, grid=grid)
        return study, _file(workspace, "+".join(list(axes)[:3]), study.runs, study_files(study))


def table(workspace: Workspace) -> tuple[LayerStudy, Path]:
    """What `rcnn table` does. Returns the study and its folder."""
    require_classic(workspace.run, "table")
    with workspace.exclusive():
        announce(workspace.run, "evaluate")
        study = run_layer_study(workspace.run)
        return study, _file(workspace, "table", study.runs, layer_files(study))


def lineage(workspace: Workspace, methods: Sequence[str] = ()) -> tuple[Lineage, Path]:
    """What `rcnn lineage` does. Returns the study and its folder."""
    with workspace.exclusive():
        study = run_lineage(workspace.run, methods)
        return study, _file(workspace, "lineage", study.runs, lineage_files(study))


def _file(
    workspace: Workspace, name: str, runs: list[Run], files: Mapping[str, str | bytes]
) -> Path:
    # The suffix keeps a study of other values, or on other data, from replacing this one.
    folder = workspace.studies / f"{name}-{fingerprint([r.key('evaluate') for r in runs])[:6]}"
    stages = [(run, stage.name) for run in runs for stage in run.ancestry("evaluate")]
    artefacts = {artefact for run, stage in stages for artefact in run.artefacts(stage)}
    manifest = Uses(artefacts=sorted(artefacts)).text()
    own = {"manifest.json": manifest, POINTS: _points(runs)}
    for file, content in (own | dict(files)).items():
        write_atomically(folder / file, content)
    return folder


def _points(runs: list[Run]) -> str:
    """What `rcnn evaluate` needs of each run on the test images, under what sets it apart."""
    runs = [run for run in runs if run.params.evaluate.split == "test"] or runs
    keys = [key for key in runs[0].params.keys if all(key in run.params.keys for run in runs)]
    varied = [
        key for key in keys if any(run.params.get(key) != runs[0].params.get(key) for run in runs)
    ]
    varied = ["method.name"] if "method.name" in varied else varied
    points = {
        describe(run.params.flat(*varied)).replace(", ", ",") or "baseline": details(run)
        | {"boxes": run.result(Detected).boxes}
        for run in runs
    }
    return json.dumps({"format": FORMAT, "points": points})


def picture_units(
    workspace: Workspace, channels: Sequence[int], cell: tuple[int, int] | None = None
) -> list[Path]:
    """What `rcnn units` does. Returns the pictures' files."""
    require_classic(workspace.run, "units")
    with workspace.exclusive():
        build([run := workspace.run], "features")
        grid, folder = (
            run.result(Network).grid,
            workspace.studies / f"units-{run.key('features')[:6]}",
        )
        units = [Unit(each, *cell) if cell else centre_unit(grid, each) for each in channels]
        files = [folder / f"{'-'.join(map(str, unit))}.jpg" for unit in units]
        for file, strip in zip(files, unit_strips(run, units, split_of(run).scored)):
            write_atomically(file, jpeg_bytes(strip))
    return files
