"""Fetching PASCAL VOC 2007, whose host is slow and has been down for months at a time."""

import tarfile
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import pooch
import requests

from ..pipeline.errors import RcnnError, reason
from ..stages.machine import Track, untracked


class Archive(NamedTuple):
    name: str
    md5: str
    split: str


HOST = "https://thor.robots.ox.ac.uk/pascal/VOC/voc2007/"
ARCHIVES = (
    Archive("VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64", "trainval"),
    Archive("VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f", "test"),
)
_RETRIES = 4
_SILENT_SECONDS = 30
_CHUNK_BYTES = 1_000_000


def provide_voc(folder: Path, track: Track = untracked) -> None:
    """Unpack VOCdevkit/ in `folder`. Only what is neither unpacked nor lying there is fetched."""
    registry = {each.name: f"md5:{each.md5}" for each in ARCHIVES}
    source = pooch.create(
        folder, HOST, registry=registry, retry_if_failed=_RETRIES, allow_updates=False
    )
    pooch.get_logger().setLevel("WARNING")
    for archive in ARCHIVES:
        split_list = f"VOCdevkit/VOC2007/ImageSets/Main/{archive.split}.txt"
        if (folder / split_list).exists():
            continue
        download = partial(_download, folder / f"{archive.name}.part", track)
        try:
            file = source.fetch(archive.name, downloader=download)  # type: ignore[arg-type]
        except (requests.RequestException, ValueError) as error:
            raise RcnnError(_advice(folder, archive, error)) from None
        with tarfile.open(file) as tar:
            # The list comes last, so that it vouches for the rest.
            members = sorted(tar, key=lambda member: member.name == split_list)
            tar.extractall(folder, members, filter="data")


def _download(part: Path, track: Track, url: str, output: str, _: object) -> None:
    """Go on from the bytes in `part`, which outlives a failure. Pooch checks the whole."""
    have = part.stat().st_size if part.exists() else 0
    headers = {"Range": f"bytes={have}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=_SILENT_SECONDS) as response:
        if response.status_code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # All is here.
            response.raise_for_status()
            chunks = -(-int(response.headers.get("Content-Length", 0)) // _CHUNK_BYTES)
            is_the_rest = response.status_code == HTTPStatus.PARTIAL_CONTENT
            with part.open("ab" if is_the_rest else "wb") as file:
                label = f"{part.stem}, MB"
                file.writelines(track(response.iter_content(_CHUNK_BYTES), chunks, label))
    part.replace(output)


def _advice(folder: Path, failed: Archive, error: Exception) -> str:
    if (copy := folder / failed.name).exists():
        problem = f"{copy} does not have the right checksum: remove it, and run again to fetch it"
    else:
        problem = f"could not download {HOST}{failed.name} ({reason(error)}): run again to resume"
    files = "".join(f"\n  {each.name}, MD5 {each.md5}" for each in ARCHIVES)
    return f"{problem}. Or name an unpacked VOC2007 with --data, or put these in {folder}:{files}"
