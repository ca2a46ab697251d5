"""Image classifiers, seen as a series of named feature layers."""
