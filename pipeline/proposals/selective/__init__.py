"""Selective search, in the order of its steps: edges, segmentation, segments, grouping."""
