"""From an image and its regions to their features."""
