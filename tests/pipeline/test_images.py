import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps
from rcnn.pipeline import RcnnError, images, read_image
from support import picture, write

COLOUR = np.asarray(picture())
GREY = np.asarray(picture().convert("L"))


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), np.dstack([GREY] * 3)),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), np.dstack([GREY] * 3)),
        ("deep.tif", Image.fromarray(GREY.astype(np.uint16) * 257), np.dstack([GREY] * 3)),
        ("alpha.png", picture().convert("RGBA"), COLOUR),
        ("palette.png", picture().quantize(), COLOUR),
        ("cmyk.tif", picture().convert("CMYK"), COLOUR),
    ],
)
def test_every_mode_becomes_three_8_bit_channels(tmp_path, name, image, expected):
    for pixels in (read_image(write(tmp_path / name, image)), images.as_image(image)):
        assert pixels.dtype == np.uint8
        assert np.array_equal(pixels, expected)


def test_content_decides_the_format(tmp_path):
    misnamed = write(tmp_path / "a.png", picture()).rename(tmp_path / "a.jpg")
    assert np.array_equal(read_image(misnamed), COLOUR)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_as_pillow_does(tmp_path, orientation, suffix):
    exif, file = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x112] = orientation
    picture().save(file, exif=exif)
    with Image.open(file) as image:
        expected = ImageOps.exif_transpose(image)
    assert np.array_equal(read_image(file), expected)
    assert images.read_header(file, check_data=True).upright == expected.size


def test_a_turn_survives_other_tags_that_pillow_cannot_write_back(tmp_path):
    entries = [(0x112, 3, 1, 6), (0x11A, 2, 4, 0x616263)]  # The second is a resolution, as text.
    tags = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    picture().save(tmp_path / "a.png", exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4))
    assert np.array_equal(read_image(tmp_path / "a.png"), np.rot90(COLOUR, -1))


def test_an_invalid_orientation_turns_nothing(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 77
    picture().save(tmp_path / "a.png", exif=exif)
    picture().save(tmp_path / "b.png", exif=b"Exif\0\0rubbish")
    assert np.array_equal(read_image(tmp_path / "a.png"), COLOUR)
    assert np.array_equal(read_image(tmp_path / "b.png"), COLOUR)


@pytest.mark.parametrize("keep", [0, 0.1, 0.8])
def test_truncation_names_the_file(tmp_path, keep):
    content = write(tmp_path / "cut.jpg", picture(400, 300)).read_bytes()
    file = write(tmp_path / "cut.jpg", content[: int(keep * len(content))])
    for read in (read_image, lambda path: images.read_header(path, check_data=True)):
        with pytest.raises(RcnnError, match=r"cut\.jpg"):
            read(file)


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    with pytest.raises(RcnnError, match="150 megapixels"):
        read_image(write(tmp_path / "huge.pgm", f"P5 {side} {side} 255\n"))


def test_too_large_a_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_FILE_BYTES", 10)
    with pytest.raises(RcnnError, match="larger than the limit"):
        read_image(write(tmp_path / "a.png", picture()))


@pytest.mark.parametrize("array", [COLOUR / 255, COLOUR.transpose(2, 0, 1), COLOUR[:0]])
def test_an_ambiguous_array_is_refused(array):
    with pytest.raises(RcnnError, match="image array"):
        images.as_image(array)


@pytest.mark.parametrize("suffix", ["jfif", "avif", "heic"])
def test_the_formats_of_phones_and_browsers(tmp_path, suffix):
    pillow_heif.register_heif_opener()
    Image.new("RGB", (64, 48), (200, 30, 90)).save(file := tmp_path / f"a.{suffix}")
    assert np.allclose(read_image(file), np.broadcast_to((200, 30, 90), (48, 64, 3)), atol=4)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_last_bytes_but_no_part_of_the_picture(tmp_path, progressive):
    noise = np.random.default_rng(0).integers(256, size=(200, 300, 3), dtype=np.uint8)
    Image.fromarray(noise).save(file := tmp_path / "a.jpg", progressive=progressive)
    content, whole = file.read_bytes(), read_image(file)
    for missing in (2, 6, 40):
        file.write_bytes(content[:-missing])
        assert np.array_equal(read_image(file)[:180], whole[:180])
    file.write_bytes(content[: len(content) * 9 // 10])
    with pytest.raises(RcnnError, match=r"a\.jpg.*truncated"):
        read_image(file)
