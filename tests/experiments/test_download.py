"""The download of VOC 2007, against a server on this machine that stalls, cuts off and corrupts."""

import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from rcnn.experiments import voc_download
from rcnn.experiments.voc_download import ARCHIVES, provide_voc
from rcnn.pipeline import RcnnError
from support import voc_folder, write
from torchvision.datasets.voc import DATASET_YEAR_DICT

HALF = 4096  # bytes that a failing reply still sends


def packed(folder, split):
    voc_folder(root := folder / split / "VOCdevkit/VOC2007")
    (root / f"ImageSets/Main/{'test' if split == 'trainval' else 'trainval'}.txt").unlink()
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as tar:
        tar.add(root.parent, "VOCdevkit")
    return content.getvalue()


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Each request meets the next of `faults`, if there is one, and notes where it starts."""
    files = {each.name: packed(tmp_path / "packed", each.split) for each in ARCHIVES}
    state, ended = SimpleNamespace(files=files, faults=[], starts=[]), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fault, content = state.faults.pop(0) if state.faults else None, files[self.path[1:]]
            state.starts.append(start := int(self.headers["Range"][6:-1]))
            if fault == "down" or start >= len(content):
                return self.send_error(503 if fault else 416)
            body = content if fault == "no ranges" else content[start:]
            self.send_response(200 if fault == "no ranges" else 206)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            damaged = {"cut": body[:HALF], "stall": body[:HALF], "corrupt": body[::-1]}
            self.wfile.write(damaged.get(fault, body))
            return fault == "stall" and ended.wait()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    archives = [each._replace(md5=hashlib.md5(files[each.name]).hexdigest()) for each in ARCHIVES]
    changes = {"HOST": f"http://127.0.0.1:{server.server_port}/", "ARCHIVES": archives}
    for name, value in (changes | {"_SILENT_SECONDS": 2, "_CHUNK_BYTES": 1024}).items():
        monkeypatch.setattr(voc_download, name, value)
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield state
    ended.set()
    server.shutdown()
    server.server_close()


def test_the_names_and_checksums_are_torchvisions():
    for archive, year in zip(ARCHIVES, ("2007", "2007-test"), strict=True):
        theirs = DATASET_YEAR_DICT[year]
        assert (archive.name, archive.md5) == (theirs["filename"], theirs["md5"])


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        ([], [0]),
        (["cut", "stall", "down"], [0, HALF, 2 * HALF, 2 * HALF]),
        (["cut", "corrupt"], [0, HALF, 0]),
        (["cut", "no ranges"], [0, HALF]),
    ],
)
def test_init_gets_whole_files_through_faults(host, rcnn, tmp_path, faults, starts):
    host.faults += faults
    assert rcnn("init", folder := tmp_path / "paper").code == 0
    assert host.starts == [*starts, 0]
    assert {file.name: file.read_bytes() for file in folder.glob("data/*.*")} == host.files
    assert "Training on 2 images (trainval)" in rcnn("run", "prepare", "-C", folder).err


def test_a_dead_host_is_explained_and_the_next_try_resumes(host, rcnn, tmp_path):
    host.faults += ["cut", *["down"] * 4]
    failed = rcnn("init", folder := tmp_path / "paper")
    assert failed.code == 1
    for expected in (folder / "data", "--data", *(v for a in voc_download.ARCHIVES for v in a[:2])):
        assert str(expected) in failed.err
    assert rcnn("init", folder).code == 0
    assert host.starts[-2:] == [HALF, 0]


def test_copies_that_are_there_are_not_fetched(host, tmp_path):
    for name, content in host.files.items():
        write(tmp_path / "data" / name, content)
    provide_voc(tmp_path / "data")
    for name in host.files:
        (tmp_path / "data" / name).unlink()
    provide_voc(tmp_path / "data")
    assert host.starts == []
    assert (tmp_path / "data/VOCdevkit/VOC2007/JPEGImages/c.jpg").exists()


def test_a_download_that_was_stopped_at_its_very_end_is_not_repeated(host, tmp_path):
    write(tmp_path / f"{ARCHIVES[0].name}.part", whole := host.files[ARCHIVES[0].name])
    provide_voc(tmp_path)
    assert host.starts == [len(whole), 0]


def test_a_wrong_copy_is_named_and_left_alone(host, tmp_path):
    copy = write(tmp_path / ARCHIVES[0].name, "mine")
    with pytest.raises(RcnnError, match="does not have the right checksum"):
        provide_voc(tmp_path)
    assert (copy.read_text(), host.starts) == ("mine", [])
