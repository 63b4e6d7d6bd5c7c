"""As much of the torch package as hotlap's check uses, over the library in TORCH_DOUBLE.

It loads in milliseconds and in any Python, so tests of how the hook gets in use it too.
"""

import contextlib
import ctypes
import os
import types

library = ctypes.CDLL(os.environ["TORCH_DOUBLE"])
library.record.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_void_p]
_deferred = None


def empty(size, device=None):
    if _deferred is None:
        library.record(b"aten::empty", 0, None)
    else:
        _deferred.append(size)


@contextlib.contextmanager
def _record_function(name):
    """The library's records nest as C calls do, so the block's operators run at its end."""
    global _deferred
    sizes = _deferred = []
    yield
    _deferred = None
    body = ctypes.CFUNCTYPE(None)(lambda: [empty(size) for size in sizes] and None)
    library.record(name.encode(), 7, body)


autograd = types.SimpleNamespace(profiler=types.SimpleNamespace(record_function=_record_function))
