"""Refuse a request that cannot fit, before any of it is allocated."""

import psutil

_ALWAYS_FITS = 2**27


class TooLarge(ValueError):
    """A request that cannot fit in memory."""


def require_memory(floats: float, what: str, remedy: str) -> None:
    """Raise unless `floats` double-precision numbers fit in the memory that is free."""
    needed = 8 * floats
    if needed > _ALWAYS_FITS and needed > (free := _free_bytes()):
        raise TooLarge(
            f"{what} would need {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free. {remedy}"
        )


def _free_bytes() -> int:
    free = psutil.virtual_memory().available
    if psutil.LINUX:
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            return min(free, cap - process.memory_info().vms)
    return free
