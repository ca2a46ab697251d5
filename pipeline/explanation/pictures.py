"""A picture for each step of an `Explanation`."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance

from ..detectors.detection import Detection
from ..drawing import Mark, colour_of, draw_marks, font_of
from .explanation import Candidate, Explanation

SIDE = 960
SHOWN_REGIONS = 100
_DROPPED_FOR_EACH_KEPT = 4
_LEVELS = 100, 30, 10, 3
_KEPT, _DROPPED, _PLAIN = "#00876c", "#ff4040", "#ffd400"
_GAP, _CAPTION = 8, 30


class Pictures:
    """All are `SIDE` pixels along the image's longer side, whatever its own size."""

    def __init__(self, explanation: Explanation) -> None:
        self._own, (height, width) = explanation, explanation.image.shape[:2]
        self._scale = SIDE / max(height, width)
        size = max(1, round(width * self._scale)), max(1, round(height * self._scale))
        self.photograph = Image.fromarray(explanation.image).resize(size, Image.Resampling.LANCZOS)
        self.shown = _shown(explanation)

    def segmentation(self) -> Image.Image:
        assert self._own.hierarchy
        return self._regions(self._own.hierarchy.segments, self.photograph.size)

    def hierarchy(self) -> Image.Image:
        hierarchy = self._own.hierarchy
        assert hierarchy
        size = max(1, self.photograph.width // 2), max(1, self.photograph.height // 2)
        counts = sorted({min(count, hierarchy.segment_count) for count in _LEVELS}, reverse=True)
        return _sheet([(self._regions(hierarchy.level(n), size), f"{n} left") for n in counts], 2)

    def regions(self) -> Image.Image:
        assert self._own.regions is not None
        boxes = self._own.regions[:SHOWN_REGIONS]
        return self._marked(Mark(box, "", _PLAIN, is_thin=True) for box in boxes)

    def warps(self) -> Image.Image:
        own, side = self._own, SIDE // 4 - _GAP
        tiles = []
        for region, pixels in own.warps.items():
            label = own.scores[:, region].argmax()
            text = f"{own.classes[label]} {own.scores[label, region]:.2f}"
            tiles.append((Image.fromarray(pixels).resize((side, side)), text))
        return _sheet(tiles, 4)

    def feature_map(self) -> Image.Image:
        """Its first three principal components, as red, green and blue."""
        cells = self._own.feature_map
        assert cells is not None
        rows = cells.reshape(-1, cells.shape[2]) - cells.mean(axis=(0, 1))
        components = np.linalg.svd(rows, full_matrices=False)[0].take(range(3), 1, mode="clip")
        low, high = np.percentile(components, (2, 98), axis=0)
        levels = ((components - low) / np.maximum(high - low, 1e-9)).clip(0, 1) * 255
        picture = Image.fromarray(levels.astype(np.uint8).reshape(*cells.shape[:2], 3))
        return picture.resize(self.photograph.size, Image.Resampling.NEAREST)

    def anchors(self) -> Image.Image:
        """The cells, and the anchors of the one at the centre of the best candidate."""
        anchors = self._own.anchors
        assert anchors is not None
        (rows, columns), (height, width) = anchors.shape[:2], self._own.image.shape[:2]
        x1, y1, x2, y2 = self.shown[0][0].box if self.shown else (0, 0, width, height)
        cell = int((y1 + y2) / 2 / height * rows), int((x1 + x2) / 2 / width * columns)
        picture = self._marked(())
        pen = ImageDraw.Draw(picture, "RGBA")
        for x in np.linspace(0, picture.width, columns + 1).tolist():
            pen.line((x, 0, x, picture.height), "#ffffff70")
        for y in np.linspace(0, picture.height, rows + 1).tolist():
            pen.line((0, y, picture.width, y), "#ffffff70")
        return draw_marks(picture, (Mark(box, "", _PLAIN) for box in anchors[cell]), self._scale)

    def scores(self) -> Image.Image:
        others = [Mark(c.start, "", _PLAIN, is_thin=True) for c, kept in self.shown if not kept]
        best = [Mark(each.start, _scored(each), self._colour(each)) for each in self._kept]
        return self._marked([*others, *best])

    def regression(self) -> Image.Image:
        """Only the candidates that NMS will keep, since all of them would be a tangle."""
        before = [Mark(each.start, "", _PLAIN, is_thin=True) for each in self._kept]
        after = [Mark(each.box, each.label, self._colour(each)) for each in self._kept]
        return self._marked([*after, *before])

    def suppression(self) -> Image.Image:
        dropped = [Mark(c.box, "", _DROPPED, is_thin=True) for c, kept in self.shown if not kept]
        return self._marked([*dropped, *(Mark(c.box, _scored(c), _KEPT) for c in self._kept)])

    def result(self) -> Image.Image:
        marks = (Mark(e.box, e.caption, self._colour(e)) for e in reversed(self._own.detections))
        return draw_marks(self.photograph.copy(), marks, self._scale)

    @property
    def _kept(self) -> list[Candidate]:
        """The best comes last, to be drawn on top."""
        return [each for each, is_kept in reversed(self.shown) if is_kept]

    def _colour(self, item: Candidate | Detection) -> str:
        return colour_of(self._own.classes.index(item.label))

    def _marked(self, marks: Iterable[Mark]) -> Image.Image:
        dimmed = ImageEnhance.Brightness(self.photograph).enhance(0.65)
        return draw_marks(dimmed, marks, self._scale)

    def _regions(self, labels: np.ndarray, size: tuple[int, int]) -> Image.Image:
        """Each in its mean colour, with a white border."""
        labels = np.asarray(
            Image.fromarray(labels.astype(np.int32)).resize(size, Image.Resampling.NEAREST)
        )
        pixels, flat = np.asarray(self.photograph.resize(size)).reshape(-1, 3), labels.ravel()
        sums = np.transpose([np.bincount(flat, channel) for channel in pixels.T])
        picture = (sums / np.bincount(flat).clip(1)[:, None]).astype(np.uint8)[labels]
        picture[1:][labels[1:] != labels[:-1]] = 255
        picture[:, 1:][labels[:, 1:] != labels[:, :-1]] = 255
        return Image.fromarray(picture)


def _shown(own: Explanation) -> list[tuple[Candidate, bool]]:
    """The candidates that become detections, or else the best one, and a few that each suppresses.

    They come best first, each with whether it is kept.
    """
    shown, room = [], {}
    for place, (each, decision) in enumerate(zip(own.candidates, own.decisions)):
        if decision.score is not None and (decision.score >= own.threshold or not shown):
            room[place] = _DROPPED_FOR_EACH_KEPT
            shown.append((each, True))
        elif not decision.is_kept and room.get(decision.rival):
            room[decision.rival] -= 1
            shown.append((each, False))
    return shown


def _scored(candidate: Candidate) -> str:
    return f"{candidate.label} {candidate.score:z.2f}"


def _sheet(tiles: Sequence[tuple[Image.Image, str]], columns: int) -> Image.Image:
    """Pictures of one size, each above its caption."""
    width, height = np.add(tiles[0][0].size, (_GAP, _CAPTION)).tolist()
    sheet = Image.new("RGB", (columns * width - _GAP, -(-len(tiles) // columns) * height), "white")
    for place, (picture, text) in enumerate(tiles):
        cell = Image.new("RGB", (picture.width, height), "white")  # It cuts a long caption off.
        cell.paste(picture)
        ImageDraw.Draw(cell).text((2, picture.height + 3), text, "black", font_of(18))
        sheet.paste(cell, (place % columns * width, place // columns * height))
    return sheet
