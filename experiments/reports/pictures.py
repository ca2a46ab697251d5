"""The scored images, as small JPEGs beside the page."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from ...cache.fingerprint import fingerprint
from ...pipeline.datasets.dataset import Sample
from ...pipeline.drawing import jpeg_bytes
from ...pipeline.errors import RcnnError

FOLDER = "report-pictures"
_SIDE = 800
_IMAGES_AT_FULL_SIDE = 5000  # More of them share as many pixels.


def picture_name(sample: Sample, folder: Path) -> str | None:
    """Scoring needs only annotations, so the image may be elsewhere."""
    is_at_hand = sample.file and (folder / sample.file).is_file()
    return f"{FOLDER}/{fingerprint(sample.id)}.jpg" if is_at_hand else None


def picture_files(samples: list[Sample], folder: Path, cores: int) -> dict[str, bytes]:
    """Each is encoded anew: upright, in a format that browsers know, and with no EXIF data."""
    side = round(_SIDE * min(1, _IMAGES_AT_FULL_SIDE / len(samples)) ** 0.5)

    def encoded(sample: Sample) -> bytes | None:
        try:
            picture = Image.fromarray(sample.read(folder))
        except RcnnError:
            return None
        picture.thumbnail((side, side))
        return jpeg_bytes(picture, quality=72)

    named = {name: sample for sample in samples if (name := picture_name(sample, folder))}
    with ThreadPoolExecutor(cores) as executor:
        contents = executor.map(encoded, named.values())
        return {name: content for name, content in zip(named, contents) if content}
