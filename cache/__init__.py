"""HDF5 artefacts, addressed by a fingerprint of all that made them."""
