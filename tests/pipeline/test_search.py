import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rcnn.pipeline import RcnnError, read_image, selective_search
from rcnn.pipeline.boxes.overlap import iou
from rcnn.pipeline.proposals.budget import select_proposals, shape_prior
from rcnn.pipeline.proposals.imported import ImportedProposals
from rcnn.pipeline.proposals.selective.edges import edge_weights, prune_edges, sorted_edges
from rcnn.pipeline.proposals.selective.grouping import merges
from rcnn.pipeline.proposals.selective.segmentation import segment
from rcnn.pipeline.proposals.selective.segments import describe, pixel_bins
from scipy.io import savemat
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from support import box, picture, sample, write


def plain_segmentation(image, k):
    """Felzenszwalb and Huttenlocher's algorithm, with lists."""
    _, height, width = image.shape
    edges = sorted(
        (int(np.linalg.norm(image[:, y, x] - image[:, v, u]) * 128 + 0.5) / 128, (y, x), (v, u))
        for y, x in np.ndindex(height, width)
        for v, u in ((y, x + 1), (y + 1, x - 1), (y + 1, x), (y + 1, x + 1))
        if v < height and 0 <= u < width
    )
    labels = np.arange(height * width).reshape(height, width)
    limits = dict.fromkeys(labels.ravel(), k)
    for weight, p, q in edges:
        if labels[p] != labels[q] and weight <= min(limits[labels[p]], limits[labels[q]]):
            labels[labels == labels[q]] = labels[p]
            limits[labels[p]] = weight + k / (labels == labels[p]).sum()
    for _, p, q in edges:
        if min((labels == labels[p]).sum(), (labels == labels[q]).sum()) < k:
            labels[labels == labels[q]] = labels[p]
    return labels


def noisy(seed, width=24, height=18):
    noise = np.random.default_rng(seed).normal(0, 4, (height, width, 3))
    pixels = (np.asarray(picture(width, height, seed)) + noise).clip(0, 255)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)


@pytest.mark.parametrize("seed", range(4))
def test_segmentation_equals_the_plain_algorithm(seed):
    image = noisy(seed)
    labels, count = segment(sorted_edges(edge_weights(image)), 18, 24, 12)
    expected = plain_segmentation(image, 12)
    assert count > 5
    assert len(set(zip(labels.ravel(), expected.ravel()))) == count == len(np.unique(expected))


@pytest.mark.parametrize(("seed", "levels"), [(0, 1), (1, 1), (2, 40), (3, 1000)])
def test_dropping_detours_keeps_a_minimum_spanning_tree(seed, levels):
    def edges_and_tree(weights):
        directions, pixels = np.nonzero(weights != 0xFFFF)
        ends = pixels, pixels + np.array([1, 23, 24, 25])[directions]
        graph = coo_array((weights[directions, pixels] + 1.0, ends), shape=(18 * 24,) * 2)
        return len(pixels), minimum_spanning_tree(graph).sum()

    weights = edge_weights(noisy(seed) // levels)  # Coarse levels make ties.
    (before, tree), (after, pruned_tree) = map(edges_and_tree, (weights, prune_edges(weights, 24)))
    assert pruned_tree == tree
    assert after < 0.6 * before


@pytest.mark.parametrize("with_colour", [True, False])
def test_grouping_equals_a_search_of_all_pairs(with_colour):
    image = noisy(7)
    labels, count = segment(sorted_edges(edge_weights(image)), 18, 24, 12)
    found = describe(labels, count, pixel_bins(image.astype(np.uint8), image))
    assert np.allclose([found.colour.sum(axis=1), found.texture.sum(axis=1)], 1)

    def bounds(members):
        y, x = np.nonzero(np.isin(labels, members))
        return [x.min(), y.min(), x.max() + 1, y.max() + 1]

    def similarity(pair):
        x1, y1, x2, y2 = bounds(pair[0] + pair[1])
        both = found.sizes[pair[0] + pair[1]].sum()
        total = 1 - both / labels.size + 1 - ((x2 - x1) * (y2 - y1) - both) / labels.size
        for cue in (found.texture, found.colour)[: 1 + with_colour]:
            means = [np.average(cue[part], axis=0, weights=found.sizes[part]) for part in pair]
            total += np.minimum(*means).sum()
        return total

    def touch(a, b):
        a, b = np.isin(labels, a), np.isin(labels, b)
        return any((p[1:] & q[:-1]).any() for p, q in ((a, b), (b, a), (a.T, b.T), (b.T, a.T)))

    groups = [[label] for label in range(count)]
    for merged in merges(found, with_colour=with_colour)[0].tolist():
        pairs = [(a, b) for a in groups for b in groups if a < b and touch(a, b)]
        a, b = max((pair for pair in pairs if bounds(pair[0] + pair[1]) == merged), key=similarity)
        # Rounding, which differs between processors, decides between pairs that tie.
        assert similarity((a, b)) == pytest.approx(max(map(similarity, pairs)), abs=1e-6)
        groups = [group for group in groups if group not in (a, b)] + [a + b]
    assert len(groups) == 1


@pytest.mark.parametrize("method", ["selective", "opencv"])
def test_a_drawn_object_is_found_and_the_order_is_fixed(method):
    image = np.array(picture(160, 120))
    image[30:85, 45:110] = (255, 0, 0)
    boxes = selective_search(image, method=method)
    assert iou(np.array([[45, 30, 110, 85]]), boxes).max() > 0.9
    assert len(np.unique(boxes, axis=0)) == len(boxes)
    assert (boxes[:, 2:] - boxes[:, :2]).min() >= 20
    assert np.array_equal(boxes, selective_search(image.copy(), method=method))
    reseeded = selective_search(image, method=method, seed=1)
    assert not np.array_equal(boxes, reseeded)
    assert np.array_equal(np.unique(boxes, axis=0), np.unique(reseeded, axis=0))


@pytest.mark.parametrize("size", [(1, 1), (1, 700), (700, 1), (2, 2), (300, 3000), (19, 19)])
@pytest.mark.parametrize("flat", [True, False])
def test_odd_images_get_at_least_the_whole_image(size, flat):
    boxes = selective_search(Image.new("RGB", size, "teal") if flat else picture(*size))
    assert [0, 0, *size] in boxes.tolist()
    assert ((boxes >= 0) & (boxes <= size * 2)).all()


def test_a_large_image_is_searched_at_the_working_size():
    small = picture(100, 80)
    large = small.resize((400, 320), Image.Resampling.NEAREST)
    assert np.array_equal(selective_search(large, working_size=100), 4 * selective_search(small))


def test_a_budget_is_shared_out_as_the_objects_shapes_are():
    small, large = ([(x * side, 0, (x + 1) * side, side) for x in range(20)] for side in (10, 40))
    ranked = np.array([*large, (0, 0, 10, 10.5), *small, (0, 0, 800, 800)])
    prior = shape_prior([sample([large[0], *small[:9]], [0] + [1] * 9, size=(800, 800))])
    assert select_proposals(ranked, 10, None, 800, 800).tolist() == ranked[:10].tolist()
    kept = set(map(tuple, select_proposals(ranked, 10, prior, 800, 800)))
    assert kept == {*large[:5], (0, 0, 10, 10.5), *small[1:5]}


def test_real_objects_are_covered(real_data):
    from rcnn.pipeline.datasets.reading import open_source, read_truth

    folder = real_data / "voc07-mini"
    best = [
        iou(each.boxes[~each.difficult], selective_search(read_image(folder / each.file))).max(1)
        for each in read_truth(open_source(folder)).test[:25]
    ]
    assert np.concatenate(best).mean() > 0.75


@given(boxes=st.lists(box, min_size=1, max_size=5))
def test_each_imported_layout_gives_the_same_boxes(tmp_path_factory, boxes):
    folder, ours = tmp_path_factory.mktemp("imported"), np.array(boxes, float)
    cells = np.empty((1, 2), object)
    cells[0, 0], cells[0, 1] = ours[:, [1, 0, 3, 2]] + [1, 1, 0, 0], np.zeros((0, 4))
    savemat(folder / "all.mat", {"boxes": cells, "images": np.array(["a b", "c"], object)})
    savemat(folder / "a b_boxes.mat", {"boxes": (ours - [0, 0, 1, 1]).astype(np.uint16)})
    np.save(folder / "a b.npy", ours)
    for name, layout in (
        ("all.mat", "rcnn"),
        ("a b_boxes.mat", "fast_rcnn"),
        ("a b.npy", "half_open"),
    ):
        assert np.array_equal(ImportedProposals(folder / name, layout).boxes("a b", 100, 100), ours)


def test_faults_in_imported_proposals_are_named(tmp_path):
    savemat(tmp_path / "a.mat", {"boxes": [[0, 0, 199, 49]]})
    with pytest.raises(RcnnError, match=r"not a box inside a .*layout=rcnn"):
        ImportedProposals(tmp_path, "rcnn").boxes("a", 200, 50)
    with pytest.raises(RcnnError, match="no proposals for b"):
        ImportedProposals(tmp_path, "fast_rcnn").boxes("b", 200, 50)
    with pytest.raises(RcnnError, match=r"bad\.mat"):
        ImportedProposals(write(tmp_path / "bad.mat", "rubbish"), "rcnn")


def test_published_matlab_boxes_are_read(real_data):
    boxes = ImportedProposals(real_data / "reference-boxes", "fast_rcnn").boxes("000004", 500, 406)
    assert len(boxes) > 1000
    assert [0, 0, 500, 406] in boxes.tolist()
