import json
import os

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rcnn.cache.files import FileDigests
from rcnn.cache.fingerprint import fingerprint
from rcnn.cache.sharding import into_shards
from rcnn.cache.shards import pack_features, unpack_features
from rcnn.cache.store import Artefact, MissingArtefact, Store
from rcnn.pipeline import RcnnError
from rcnn.pipeline.features.rounding import first_rows, pack
from rcnn.pipeline.hardware.transfers import Download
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
        assert json.loads(file.attrs["libraries"])["numpy"] == np.__version__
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
    with pytest.raises(MissingArtefact):
        store.load(NAME)


def test_a_newer_format_is_refused_and_kept(store):
    path = store.path(NAME)
    path.write_bytes(path.read_bytes().replace(b"format 1", b"format 2", 1))
    with pytest.raises(RcnnError, match=r"format 2.*upgrade"):
        store.has(NAME)
    assert path.exists()


def test_each_kind_has_its_own_layout_version(store):
    store.save(result := f"svm/result/{fingerprint(1)}", Artefact())
    assert store.path(result).read_bytes().startswith(b"classic-rcnn format 2\n")
    assert store.path(NAME).read_bytes().startswith(b"classic-rcnn format 1\n")


def test_what_is_missing_comes_from_the_spare_store(store, tmp_path):
    for name, ask in (("asked", Store.has), ("read", Store.load)):
        assert ask(Store(tmp_path / name, spare=store), NAME)
        assert Store(tmp_path / name).content(NAME) == store.content(NAME)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(1, 20), st.floats(-3, 3))
def test_a_shard_gives_back_each_images_features(counts, width, floor):
    rng = np.random.default_rng(0)
    boxes = [random_boxes(rng, count) for count in counts]
    rows = [features(rng.normal(size=(count, width)).clip(min=min(floor, 0))) for count in counts]
    padded = [each[np.arange(len(each) + 2) % len(each)] for each in rows]
    sent = (Download(pack([*map(torch.tensor, vars(each).values())])) for each in padded)
    packed = [first_rows(each.result(), count) for each, count in zip(sent, counts)]
    for own, expected in zip(packed, rows):
        np.testing.assert_equal(own.mask, np.packbits(expected.codes, axis=1))
        np.testing.assert_equal(own.values, expected.codes[expected.codes > 0])
        some = rng.integers(len(expected), size=3)
        np.testing.assert_equal(vars(own[some].unpacked()), vars(expected[some]))
    shard = pack_features(list(map(str, counts)), boxes, packed)
    for index, expected in enumerate(rows):
        found_boxes, found = unpack_features(shard, index)
        np.testing.assert_equal((found_boxes, vars(found)), (boxes[index], vars(expected)))


def test_a_new_image_changes_few_shards():
    def cuts(ids):
        return {tuple(s.id for s in shard) for shard in into_shards([sample(id=i) for i in ids], 8)}

    ids = [f"{number:06}" for number in range(400)]
    assert sorted(id for shard in cuts(ids) for id in shard) == ids
    assert len(cuts(["new", *ids]) - cuts(ids)) <= 3


def test_a_file_digest_follows_the_content(tmp_path):
    digests, file = FileDigests(write(tmp_path / "memo", "damaged")), write(tmp_path / "a", "one")
    before = digests(file)
    assert digests(write(file, "two")) != before
    assert digests(write(file, "one")) == before
