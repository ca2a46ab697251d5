"""Datasets, and the readers that convert each format's boxes to ours."""
