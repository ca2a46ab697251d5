"""What changes speed and never meaning: devices, threads, compiled kernels, Winograd."""
