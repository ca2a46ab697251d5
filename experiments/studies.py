"""Running a study in a workspace and filing it under studies/, apart from the results."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..cache.atomic import write_atomically
from ..cache.fingerprint import fingerprint
from ..cache.store import FORMAT
from ..pipeline.drawing import jpeg_bytes
from ..stages.building import ancestry, build
from ..stages.run import Run
from ..stages.workspace import Workspace
from .ablation import Study, parse_axes, run_study
from .layer_study import LayerStudy, run_layer_study
from .reports.layer_page import layer_files
from .reports.study_page import study_files
from .units import Unit, centre_unit, top_regions, unit_strip


def ablate(
    workspace: Workspace, specs: Sequence[str] = (), *, grid: bool = False
) -> tuple[Study, Path]:
    """What `rcnn ablate` does. Returns the study and its folder."""
    axes = parse_axes(specs)
    with workspace.exclusive():
        study = run_study(workspace.run, axes, grid=grid)
        return study, _file(workspace, "+".join(list(axes)[:3]), study.runs, study_files(study))


def table(workspace: Workspace) -> tuple[LayerStudy, Path]:
    """What `rcnn table` does. Returns the study and its folder."""
    with workspace.exclusive():
        study = run_layer_study(workspace.run)
        return study, _file(workspace, "table", study.runs, layer_files(study))


def _file(workspace: Workspace, name: str, runs: list[Run], files: Mapping[str, str]) -> Path:
    # The suffix keeps a study of other values, or on other data, from replacing this one.
    folder = workspace.studies / f"{name}-{fingerprint([r.key('evaluate') for r in runs])[:6]}"
    stages = [stage.name for stage in ancestry(runs[0], "evaluate")]
    artefacts = {artefact for run in runs for stage in stages for artefact in run.artefacts(stage)}
    manifest = json.dumps({"format": FORMAT, "artefacts": sorted(artefacts)})
    for file, content in {"manifest.json": manifest, **files}.items():
        write_atomically(folder / file, content)
    return folder


def picture_units(
    workspace: Workspace, channels: Sequence[int], cell: tuple[int, int] | None = None
) -> list[Path]:
    """What `rcnn units` does. Returns the pictures' files."""
    run, files = workspace.run, []
    with workspace.exclusive():
        build([run], "features")
        units = [Unit(each, *cell) if cell else centre_unit(run, each) for each in channels]
        for unit, responses in zip(units, top_regions(run, units, run.scored_samples)):
            name = f"units-{run.key('features')[:6]}/{'-'.join(map(str, unit))}.jpg"
            files.append(workspace.studies / name)
            write_atomically(files[-1], jpeg_bytes(unit_strip(run, unit, responses)))
    return files
