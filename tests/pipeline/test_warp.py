import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rcnn.pipeline.features.warp import Warp
from rcnn.pipeline.hardware.transfers import upload
from support import box

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGE = np.random.default_rng(0).integers(0, 256, (375, 500, 3), np.uint8)
# One-based and inclusive: the mode and box, then the source crop, its new size and its offset.
WORKED_EXAMPLES = [
    ("warp", (101, 81, 300, 230), (85, 69, 317, 243), (227, 227), (0, 0)),
    ("warp", (1, 1, 120, 90), (1, 1, 131, 98), (211, 212), (16, 15)),
    ("warp", (381, 201, 500, 375), (371, 187, 500, 375), (209, 210), (0, 0)),
    ("warp", (1, 1, 500, 375), (1, 1, 500, 375), (195, 194), (16, 16)),
    ("warp", (2, 81, 390, 230), (1, 69, 423, 243), (211, 227), (16, 0)),
    ("square", (201, 11, 260, 210), (115, 1, 347, 227), (227, 221), (0, 6)),
]


def placed(warp, corners, image=IMAGE, mirrored=False):
    return warp.place(np.array([corners], float), image.shape[1::-1], mirrored)


def warped(warp, placement, image=IMAGE):
    """Both ways of warping must agree."""
    flat = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA).view(np.int32).ravel()
    bank = np.append(np.ones(7, np.int32), flat), np.array([7]), np.array(image.shape[1:2])
    pixels, bank, placement = upload((image[None], bank, placement), torch.device("cpu"))
    found = warp(warp.normalised(pixels), placement)
    assert torch.allclose(warp.across_images(*bank, placement), found, atol=1e-3)
    return found[0].permute(1, 2, 0).numpy()


def crop_and_resize(image, start, length, resized, offset, size, mirrored=False):
    crop = image[start[1] : start[1] + length[1], start[0] : start[0] + length[0]]
    patch = cv2.resize(crop.astype(np.float32), tuple(map(int, resized)))[
        :, :: -1 if mirrored else 1
    ]
    canvas = np.zeros((size, size, 3))
    canvas[offset[1] :, offset[0] :][: resized[1], : resized[0]] = (patch / 255 - MEAN) / STD
    return canvas


@pytest.mark.parametrize(("mode", "corners", "crop", "resized", "offset"), WORKED_EXAMPLES)
def test_worked_examples(mode, corners, crop, resized, offset):
    own = placed(warp := Warp(227, 16, mode, MEAN, STD), np.subtract(corners, (1, 1, 0, 0)))
    start = np.subtract(crop[:2], 1)
    length = crop[2:] - start
    assert np.array_equal(np.array(own)[:4, 0], [start, length, offset, resized])
    expected = crop_and_resize(IMAGE, start, length, resized, offset, 227)
    assert np.allclose(warped(warp, own), expected, atol=1e-3)


@given(
    box, st.sampled_from(["warp", "square", "square_no_context"]), st.integers(0, 9), st.booleans()
)
def test_any_window_equals_a_crop_and_resize(corners, mode, context, mirrored):
    image = IMAGE[:100, :100].copy()
    own = placed(warp := Warp(40, context, mode, MEAN, STD), corners, image, mirrored)
    start, length, offset, resized = (part[0] for part in own[:4])
    assert (start + length <= 100).all()
    assert (offset + resized <= 40).all()
    expected = crop_and_resize(image, start, length, resized, offset, 40, mirrored)
    assert np.allclose(warped(warp, own, image), expected, atol=1e-3)


def test_without_context_the_box_itself_is_resized():
    expected = crop_and_resize(IMAGE, (10, 20), (50, 70), (64, 64), (0, 0), 64)
    found = warped(warp := Warp(64, 0, "warp", MEAN, STD), placed(warp, (10, 20, 60, 90)))
    assert np.allclose(found, expected, atol=1e-3)


def test_a_mirrored_window_takes_its_offset_from_the_other_side():
    warp = Warp(227, 16, "warp", MEAN, STD)
    plain, mirrored = (warped(warp, placed(warp, (0, 0, 120, 90), IMAGE, m)) for m in (False, True))
    assert np.allclose(mirrored, plain[:, ::-1], atol=1e-3)


def test_a_square_without_context_blanks_the_surroundings():
    warps = (Warp(64, 0, mode, MEAN, STD) for mode in ("square_no_context", "square"))
    blanked, whole = (warped(warp, placed(warp, (200, 100, 250, 300))) for warp in warps)
    assert blanked.any(axis=(0, 2)).sum() == 16
    assert whole.any(axis=(0, 2)).all()
