"""What runs when and where: keys, building, workers, workspaces and DVC."""

IN_KEYS = False  # Nothing here may have a say in what a result is.
