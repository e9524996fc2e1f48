"""Failures that a job can work around."""

from earwitness.errors import UserError


class EngineFault(UserError):
    """An engine failed its check at the start, so a plainer one may do."""


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def is_out_of_memory(error: BaseException) -> bool:
    """Torch has a class for it on a GPU. Its CPU allocator, cuBLAS and Triton only say so."""
    signs = ("out of memory", "can't allocate memory", "alloc_failed")
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)
