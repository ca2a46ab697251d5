import os

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rcnn.cache.fingerprint import FileDigests, code_fingerprint, fingerprint, imported_files
from rcnn.cache.shards import into_shards, pack_features, unpack_features
from rcnn.cache.store import Artefact, Lost, Store
from rcnn.pipeline import RcnnError
from support import features, random_boxes, sample, write

NAME = f"features/fc7/{fingerprint(1)}"


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    store.save(NAME, Artefact({"values": np.arange(1000)}, {"ids": ["猫"]}))
    return store


def test_an_artefact_is_plain_hdf5(store):
    assert store.names() == [NAME]
    assert store.load(NAME).meta == {"ids": ["猫"]}
    with h5py.File(store.path(NAME)) as file:
        assert (file.attrs["format"], file.attrs["fingerprint"]) == (1, fingerprint(1))
        assert np.array_equal(file["values"], np.arange(1000))


@pytest.mark.parametrize("place", [0, 30, 400, 520, 3000, -1, None])
def test_damage_is_named_and_the_file_given_up(store, caplog, place):
    content = bytearray(store.path(NAME).read_bytes())
    if place is None:
        del content[2000:]
    else:
        content[place] ^= 0x55
    store.path(NAME).write_bytes(content)
    assert not store.has(NAME)
    assert f"{store.path(NAME)} is damaged" in caplog.text


def test_silent_damage_is_found_on_reading(store):
    path = store.path(NAME)
    stat = path.stat()
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with pytest.raises(Lost):
        store.load(NAME)


def test_a_newer_format_is_refused_and_kept(store):
    path = store.path(NAME)
    path.write_bytes(path.read_bytes().replace(b"format 1", b"format 2", 1))
    with pytest.raises(RcnnError, match=r"format 2.*upgrade"):
        store.has(NAME)
    assert path.exists()


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(1, 20), st.floats(-3, 3))
def test_a_shard_gives_back_each_images_features(counts, width, floor):
    rng = np.random.default_rng(0)
    boxes = [random_boxes(rng, count) for count in counts]
    rows = [features(rng.normal(size=(count, width)).clip(min=min(floor, 0))) for count in counts]
    shard = pack_features(list(map(str, counts)), boxes, rows)
    for index, expected in enumerate(rows):
        found_boxes, found = unpack_features(shard, index)
        np.testing.assert_equal((found_boxes, vars(found)), (boxes[index], vars(expected)))


def test_a_new_image_changes_few_shards():
    def cuts(ids):
        return {tuple(s.id for s in shard) for shard in into_shards([sample(id=i) for i in ids], 8)}

    ids = [f"{number:06}" for number in range(400)]
    assert sorted(id for shard in cuts(ids) for id in shard) == ids
    assert len(cuts(["new", *ids]) - cuts(ids)) <= 3


def test_code_is_fingerprinted_without_its_comments(tmp_path):
    plain = write(tmp_path / "a.py", "from .b import g\ndef f(x):\n    return x+1\n")
    told = '"""Doc."""\nfrom .b import g\n\ndef f(x):\n    """Why."""\n    return (x + 1)  # note\n'
    other = write(tmp_path / "b.py", "from .b import g\ndef f(x):\n    return x+2\n")
    assert code_fingerprint([plain]) == code_fingerprint([write(tmp_path / "c.py", told)])
    assert code_fingerprint([plain]) != code_fingerprint([other])
    assert imported_files(plain, (tmp_path,)) == [plain, other]


def test_a_file_digest_follows_the_content(tmp_path):
    digests, file = FileDigests(write(tmp_path / "memo", "damaged")), write(tmp_path / "a", "one")
    before = digests(file)
    assert digests(write(file, "two")) != before
    assert digests(write(file, "one")) == before
