"""Detection on new images."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from ..experiments.detection_folder import DRAWN, RESULTS, earlier_files, fresh_results
from ..pipeline.datasets.files import IMAGE_SUFFIXES, visible_files
from ..pipeline.errors import RcnnError
from .options import Device, Json
from .terminal import complain, err, out, track

if TYPE_CHECKING:
    from ..pipeline.detectors.detection import Detection
    from ..pipeline.detectors.detector import Detector

_Model = Annotated[Path, Argument(help="A model.safetensors, from a workspace's results.")]
_Plugins = Annotated[
    list[str] | None,
    Option("--plugin", metavar="MODULE:NAME", help="Let the model import this plug-in."),
]


def detect(
    model: _Model,
    inputs: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...")],
    folder: Annotated[
        Path, Option("--out", metavar="DIR", help="For the drawn images and the JSON.")
    ] = Path("detections"),
    threshold: Annotated[
        float | None, Option(help="The lowest score kept; -inf keeps all. Default: the model's.")
    ] = None,
    min_confidence: Annotated[
        float | None, Option(help="In place of --threshold: the lowest confidence, from 0 to 1.")
    ] = None,
    as_json: Json = False,
    device: Device = None,
    plugins: _Plugins = None,
) -> None:
    """Find objects in images: draw labelled boxes and write JSON."""
    drawings = _images(inputs)
    earlier = earlier_files(folder, drawings.values())
    from ..cache.atomic import write_atomically
    from ..pipeline.drawing import jpeg_bytes
    from ..pipeline.hardware.cores import limit_threads, usable_cores
    from ..pipeline.images import read_image

    results: dict[str, Any] = {"images": [], "failures": {}}
    detector = None  # Loading takes seconds, which a refusal should not wait for.
    with ExitStack() as stack:
        for path, drawing in track(drawings.items(), len(drawings), "detect"):
            try:
                image = read_image(path)
            except RcnnError as error:
                complain(error)
                results["failures"][str(path)] = str(error)
                continue
            if detector is None:
                detector = _load(model, device, plugins or [])
                threshold = detector.lowest_score(threshold, min_confidence)
                stack.enter_context(limit_threads(usable_cores()))
                stack.enter_context(fresh_results(folder, earlier, results))
            found = detector(image, threshold=threshold)
            write_atomically(folder / drawing, jpeg_bytes(detector.draw(image, found)))
            height, width = image.shape[:2]
            entry = {"file": str(path), "drawing": drawing, "width": width, "height": height}
            results["images"].append(entry | {"detections": [each._asdict() for each in found]})
            if not as_json:
                nothing = "nothing found; a lower --threshold shows weaker detections"
                out.print(f"{path}: {_captions(found) or nothing}")
        if detector is None:
            stack.enter_context(fresh_results(folder, earlier, results))

    if as_json:
        print(json.dumps(results, indent=1))
    err.print(f"Drawings and {RESULTS} are in {folder}{os.sep}")
    if results["failures"]:
        raise Exit(1)


def explain(
    model: _Model,
    image: Annotated[Path, Argument(help="One picture.")],
    folder: Annotated[
        Path, Option("--out", metavar="DIR", help="For the page, and a PNG a step.")
    ] = Path("explanation"),
    device: Device = None,
    plugins: _Plugins = None,
) -> None:
    """Show every step of a detector on one image."""
    from ..experiments.report_folder import ReportFolder
    from ..pipeline.hardware.cores import limit_threads, usable_cores
    from ..pipeline.images import read_image

    pixels = read_image(image)
    from ..experiments.reports.explanation_page import PAGE, explanation_files

    detector = _load(model, device, plugins or [])
    with limit_threads(usable_cores()):
        explanation = detector.explain(pixels)
    ReportFolder(folder, "explain").write(explanation_files(explanation, image.name))
    out.print(f"{image}: {_captions(explanation.detections) or 'nothing found'}")
    err.print(f"Every step: {folder / PAGE}")


def _captions(found: "list[Detection]") -> str:
    return ", ".join(each.caption for each in found[:10]) + ", ..." * (len(found) > 10)


def _load(model: Path, device: str | None, plugins: list[str]) -> "Detector":
    from ..pipeline.detectors.detector import Detector
    from ..pipeline.plugins import make_importable

    make_importable([Path.cwd()] if plugins else [])
    return Detector.load(model, device, plugins=plugins)


def _images(inputs: list[Path]) -> dict[Path, str]:
    """Each image, with its drawing's name: its path below the folder that they all share."""
    files = [
        file
        for path in inputs
        for file in (visible_files(path, IMAGE_SUFFIXES) if path.is_dir() else [path])
        if file == path or not file.name.endswith(DRAWN)
    ]
    if not files:
        raise RcnnError(f"there is no image in {', '.join(map(str, inputs))}")
    whole = {file: file.parent.resolve() / file.name for file in files}
    parents = [path.parent for path in whole.values()]
    shared = os.path.commonpath([path for path in parents if path.exists()] or parents)
    return {
        file: Path(os.path.relpath(path, shared)).as_posix() + DRAWN for file, path in whole.items()
    }
