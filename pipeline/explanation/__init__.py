"""Every step of a detector on one image, as plain data and as pictures."""
