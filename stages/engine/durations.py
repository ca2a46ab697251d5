"""Times, as people say them."""


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return "under 0.1 s" if seconds < 0.1 else f"{seconds:.{1 if seconds < 2 else 0}f} s"
