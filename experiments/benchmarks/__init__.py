"""Our stages beside what the same libraries offer out of the box, as ratios from one run."""
