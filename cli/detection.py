"""Detection on new images."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from ..pipeline.datasets.files import IMAGE_SUFFIXES, visible_files
from ..pipeline.errors import RcnnError
from .options import Device, Json
from .terminal import complain, err, out, track

if TYPE_CHECKING:
    from ..pipeline.detector import Detector

_RESULTS = "detections.json"
_DRAWN = ".detected.jpg"  # Added to the whole name, so that no drawing replaces an original.


def detect(
    model: Annotated[Path, Argument(help="A model.safetensors, from a workspace's results.")],
    inputs: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...")],
    folder: Annotated[
        Path, Option("--out", metavar="DIR", help="For the drawn images and the JSON.")
    ] = Path("detections"),
    threshold: Annotated[
        float | None, Option(help="The lowest score kept; -inf keeps all. Default: the model's.")
    ] = None,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Find objects in images: draw labelled boxes and write JSON."""
    images = _images(inputs)
    from ..cache.atomic import write_atomically
    from ..pipeline.drawing import jpeg_bytes
    from ..pipeline.images import read_image

    results: dict[str, Any] = {"images": [], "failures": {}}
    detector = None  # Loading takes seconds, which a refusal should not wait for.
    for path, name in track(images.items(), len(images), "detect"):
        try:
            image = read_image(path)
        except RcnnError as error:
            complain(error)
            results["failures"][str(path)] = str(error)
            continue
        detector = detector or _load(model, device)
        found = detector(image, threshold=threshold)
        write_atomically(folder / f"{name}{_DRAWN}", jpeg_bytes(detector.draw(image, found)))
        size = {"width": image.shape[1], "height": image.shape[0]}
        detections = [each._asdict() for each in found]
        results["images"].append({"file": str(path), **size, "detections": detections})
        if not as_json:
            labels = ", ".join(f"{each.label} {each.score:.2f}" for each in found[:10])
            nothing = "nothing found; a lower --threshold shows weaker detections"
            out.print(f"{path}: {labels or nothing}{', ...' * (len(found) > 10)}")

    text = json.dumps(results, indent=1)
    write_atomically(folder / _RESULTS, text)
    if as_json:
        print(text)
    err.print(f"Drawings and {_RESULTS} are in {folder}{os.sep}")
    if results["failures"]:
        raise Exit(1)


def _load(model: Path, device: str | None) -> "Detector":
    from ..pipeline.detector import Detector

    return Detector.load(model, device)


def _images(inputs: list[Path]) -> dict[Path, Path]:
    """Each image, with its path below the folder that they all share."""
    files = [
        file
        for path in inputs
        for file in (visible_files(path, IMAGE_SUFFIXES) if path.is_dir() else [path])
        if file == path or not file.name.endswith(_DRAWN)
    ]
    if not files:
        raise RcnnError(f"there is no image in {', '.join(map(str, inputs))}")
    whole = {file: file.parent.resolve() / file.name for file in files}
    parents = [path.parent for path in whole.values()]
    shared = os.path.commonpath([path for path in parents if path.exists()] or parents)
    return {file: Path(os.path.relpath(path, shared)) for file, path in whole.items()}
