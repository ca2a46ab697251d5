"""Send every region through the network, and cache the layers that later stages read."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..pipeline.datasets.dataset import Sample
from ..pipeline.drawing import jpeg_bytes
from ..pipeline.features.units import Unit, liveliest_units, top_regions
from .engine.run import Run
from .results.extracting import Extraction
from .results.reading import dataset_of, image_files, read_proposals, read_regions, split_of
from .results.records import FeatureIndex, IndexEntry, Network, Section

if TYPE_CHECKING:
    from PIL.Image import Image

    from ..pipeline.features.warp import Warp

_SHEET_ROWS, _SHEET_OBJECTS = 6, 2
_UNITS = 4
_IMAGES_FOR_UNITS = 500  # Reading all of a large cache would take as long as detection.


def build(runs: Sequence[Run]) -> list[FeatureIndex]:
    """The runs share a network and differ in their layer, so one pass serves them all."""
    passes = _passes(runs[0], {run.params.features.layer for run in runs})
    runs[0].plan("features", (name for each in passes for name in each.artefacts))
    for each in passes:
        each.fill()
    return [_index(run, passes) for run in runs]


def _cached_layers(network: Network, wanted: Collection[str]) -> list[str]:
    """Of the trunk's pass. A layer that cannot be had from pool5 later is always among them."""
    return sorted({*network.trunk_layers, *(wanted if network.trunk == network.weights else ())})


def _passes(run: Run, wanted: set[str]) -> list[Extraction]:
    """The trunk's, and then that of a fine-tuned head over its pool5."""
    network, dataset = run.result(Network), dataset_of(run)
    # A network that was tuned for scoring validation images will never score the test images.
    is_for_test = network.head is None or run.params.evaluate.split == "test"
    splits = [dataset.train, dataset.test] if is_for_test else [dataset.train]
    trunk = Extraction.of(run, network.spec, network.trunk, _cached_layers(network, wanted), splits)
    if network.trunk == network.weights or wanted == {"pool5"}:
        return [trunk]
    return [trunk, trunk.under_head(network.weights, sorted(wanted - {"pool5"}))]


def _index(run: Run, passes: list[Extraction]) -> FeatureIndex:
    layer, trunk = run.params.features.layer, passes[0]
    entries = [
        IndexEntry(
            ids=[i.id for i in shard.images], layers={k: shard.names[k] for k in ("pool5", layer)}
        )
        for shard in passes[-1].shards
    ]
    always = run.result(Network).trunk_layers
    names = [shard.names[each] for shard in trunk.shards for each in always]
    names += [entry.layers[layer] for entry in entries]
    return FeatureIndex(
        shards=[*dict.fromkeys(names), trunk.contents.name],
        index=entries,
        regions=sum(shard.regions for shard in trunk.shards),
    )


def publish(run: Run) -> dict[str, bytes]:
    """A row for each of the first training images: objects, then proposals."""
    from ..pipeline.features.previews import contact_sheet

    samples = dataset_of(run).train[:_SHEET_ROWS]
    rows = [
        (image.read(), np.vstack([sample.gt_boxes[:_SHEET_OBJECTS], proposals]))
        for sample, image, proposals in zip(
            samples, image_files(run, samples), read_proposals(run, samples)
        )
    ]
    return {"warps.jpg": jpeg_bytes(contact_sheet(_warp(run), rows))}


def section(run: Run) -> Section:
    samples, grid = split_of(run).scored[:_IMAGES_FOR_UNITS], run.result(Network).grid
    units = liveliest_units(read_regions(run, samples, ["pool5"]), grid, _UNITS)
    return Section(
        "What pool5 units respond to",
        "Each unit's top regions, with its activation as a share of the channel's highest.",
        {
            f"Channel {channel}, cell ({row}, {column}), over {len(samples)} images": strip
            for (channel, row, column), strip in zip(units, unit_strips(run, units, samples))
        },
    )


def unit_strips(run: Run, units: Sequence[Unit], samples: Sequence[Sample]) -> list["Image"]:
    from ..pipeline.features.previews import unit_strip

    network = run.result(Network)
    images = run.machine.track(read_regions(run, samples, ["pool5"]), len(samples), "units")
    return [
        unit_strip(_warp(run), network.spec.name, network.grid, unit, responses, run.image_folder)
        for unit, responses in zip(units, top_regions(images, network.grid, units))
    ]


def _warp(run: Run) -> "Warp":
    from ..pipeline.features.warp import Warp

    network, spec = run.result(Network), run.result(Network).spec
    return Warp(spec.size, spec.context, spec.mode, network.mean, network.std)
