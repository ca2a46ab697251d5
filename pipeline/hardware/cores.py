"""How many cores we may use, and holding every library to that."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

IN_KEYS = False

# These keep a count of their own, beside the BLAS and OpenMP libraries that they bring.
_COUNTS = {
    "cv2": ("getNumThreads", "setNumThreads"),
    "torch": ("get_num_threads", "set_num_threads"),
}


def usable_cores() -> int:
    """The fewest that `OMP_NUM_THREADS`, a scheduler or a container's quota allows."""
    from joblib import cpu_count

    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpu_count(), int(asked)) if asked.isdecimal() and int(asked) else cpu_count()


@contextmanager
def limit_threads(cores: int) -> Iterator[None]:
    """Lower the thread count of each library that is imported by now. None is ever raised."""
    with ExitStack() as restore:
        if cores < (os.cpu_count() or 1):
            from threadpoolctl import ThreadpoolController

            counts = [
                [getattr(sys.modules[library], name) for name in names]
                for library, names in _COUNTS.items()
                if library in sys.modules
            ]
            pools = ThreadpoolController().lib_controllers
            counts += [[pool.get_num_threads, pool.set_num_threads] for pool in pools]
            for read, write in counts:
                if (threads := read() or 1) > cores:
                    restore.callback(write, threads)
                    write(cores)
        yield
