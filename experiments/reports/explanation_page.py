"""The page of `rcnn explain`, with a PNG for each step."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL.Image import Image

from ...pipeline.drawing import colour_of, png_bytes
from ...pipeline.explanation.explanation import Explanation
from ...pipeline.explanation.pictures import SHOWN_REGIONS, Pictures
from .pages import jpeg_uri, render

PAGE = "index.html"
_METHODS = {
    "rcnn": "R-CNN",
    "spp": "SPP-net",
    "fast": "Fast R-CNN",
    "faster": "Faster R-CNN",
    "yolo": "YOLO",
    "focal": "A dense detector",
}
_SCORE_STOPS = 101


def explanation_files(explanation: Explanation, image_name: str) -> dict[str, str | bytes]:
    pictures = Pictures(explanation)
    drawn = dict(_steps(explanation, pictures))
    files = {name: f"{number}-{name}.png" for number, name in enumerate(drawn, start=1)}
    page = render(
        "explanation.html",
        method=_METHODS[explanation.method],
        image_name=image_name,
        own=explanation,
        steps=[(name, files[name], jpeg_uri(picture)) for name, picture in drawn.items()],
        shown_regions=SHOWN_REGIONS,
        photograph=jpeg_uri(pictures.photograph),
        data=_for_the_sliders(explanation),
    )
    content = {
        "threshold": explanation.threshold,
        "nms_iou": explanation.nms_iou,
        "detections": [each._asdict() for each in explanation.detections],
        "candidates": [
            each._asdict() | {"nms": decision._asdict()}
            for each, decision in zip(explanation.candidates, explanation.decisions)
        ],
    }
    return {
        **{files[name]: png_bytes(picture) for name, picture in drawn.items()},
        "explanation.json": json.dumps(content, indent=1, ensure_ascii=False),
        PAGE: page,
    }


def _steps(own: Explanation, pictures: Pictures) -> Iterator[tuple[str, Image]]:
    """By name, for each of which explanation.html has a text."""
    if own.hierarchy:
        yield "segmentation", pictures.segmentation()
        yield "hierarchy", pictures.hierarchy()
    if own.regions is not None and own.anchors is None:
        yield "proposals", pictures.regions()
    if own.warps:
        yield "warps", pictures.warps()
    if own.feature_map is not None:
        yield "map", pictures.feature_map()
    if own.anchors is not None:
        yield "grid" if own.method == "yolo" else "anchors", pictures.anchors()
        if own.regions is not None:
            yield "regions", pictures.regions()
    yield "scores", pictures.scores()
    yield "regression", pictures.regression()
    yield "nms", pictures.suppression()
    yield "result", pictures.result()


def _for_the_sliders(own: Explanation) -> dict[str, Any]:
    """The page only looks decisions up, so what it shows is the detector's own work."""
    scores = [own.threshold, *(each.score for each in own.candidates)]
    stops = sorted({own.threshold, *np.linspace(min(scores), max(scores), _SCORE_STOPS).tolist()})
    return {
        "candidates": [
            each._asdict() | {"colour": colour_of(own.classes.index(each.label))}
            for each in own.candidates
        ],
        "scores": stops,
        "score": stops.index(own.threshold),
        "ious": list(own.decisions_by_iou),
        "iou": list(own.decisions_by_iou).index(own.nms_iou),
        "decisions": [
            [(score, rival, round(iou, 3)) for score, rival, iou in each]
            for each in own.decisions_by_iou.values()
        ],
    }
