"""Tells libhotlap when PyTorch is imported, of its allocator's peaks, and of an uncaught exception.

Under `hotlap run` this loads in every Python 3.8 or later, whether or not hotlap is installed
there. It imports nothing until one of those happens, and nothing that goes wrong in it may reach
the program.

PYTEST_DONT_REWRITE, or pytest warns when this was imported before it.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType, TracebackType
    from typing import Any

_SONAME = "libhotlap.so.1"
_CHECK_NAME = "hotlap::check"
_ALLOCATOR_INTERVAL_SEC = 0.5
_MESSAGE_END = 2000

_library_path = os.environ.get("HOTLAP_LIBRARY", _SONAME)
_library: Any = None
_lock = _thread.allocate_lock()
_has_joined_run = False
_noted_exception = False
_watches_allocator = False
_is_exiting = False
_layer_requests = 0
_after_import: dict[str, list[Callable[[Any], None]]] = {}


def _load_library() -> Any:
    global _library
    if _library is None:
        import ctypes

        # PyDLL keeps the GIL, which makes the calls one at a time. A copy that is already loaded
        # comes first, since a process has one recorder.
        try:
            _library = ctypes.PyDLL(_SONAME, mode=os.RTLD_NOLOAD)
        except OSError:
            _library = ctypes.PyDLL(_library_path)
    return _library


def _call(function: str, *arguments: Any) -> int:
    try:
        return int(getattr(_load_library(), function)(*arguments))
    except Exception:
        return 0


def _sibling(name: str) -> Any:
    """Another module from this file's directory, which by now may have left sys.path."""
    if name not in sys.modules:
        from importlib import util

        here = os.path.dirname(__file__)
        places = [os.path.join(here, *inner, f"{name}.py") for inner in ((), ("hotlap", "_boot"))]
        spec: Any = util.spec_from_file_location(name, next(filter(os.path.exists, places)))
        module = util.module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules[name] = module
    return sys.modules[name]


def _tell(name: str, function: str, *arguments: Any) -> None:
    try:
        getattr(_sibling(name), function)(*arguments)
    except Exception:
        pass


def _is_recording() -> bool:
    return bool(_call("hotlap_pytorch_is_recording"))


def _encode(text: str) -> bytes:
    return text.replace("\0", "\\0").encode("utf-8", "backslashreplace")


# ---- PyTorch's allocator ----


def _note_allocator() -> None:
    try:
        cuda = sys.modules["torch"].cuda
        allocated = 0
        for device in range(cuda.device_count() if cuda.is_initialized() else 0):
            stats = cuda.memory_stats_as_nested_dict(device)
            peaks = [stats[key]["all"]["peak"] for key in ("allocated_bytes", "reserved_bytes")]
            if any(peaks):
                from ctypes import c_uint64

                _call("hotlap_note_allocator", device, *map(c_uint64, peaks))
                allocated += stats["allocated_bytes"]["all"]["current"]
                _call("hotlap_note_allocated", c_uint64(allocated))
    except Exception:
        pass


def _poll_allocator() -> None:
    """For a process that is killed, or that resets its statistics as it goes."""
    import time

    while not _is_exiting:
        _note_allocator()
        time.sleep(_ALLOCATOR_INTERVAL_SEC)


def _start_polling_allocator() -> None:
    try:
        _thread.start_new_thread(_poll_allocator, ())
    except Exception:
        pass


def _note_last_allocator() -> None:
    global _is_exiting
    _is_exiting = True
    _note_allocator()


def _watch_allocator(torch: Any) -> None:
    global _watches_allocator
    if _has_joined_run and not _watches_allocator:
        _watches_allocator = True
        try:
            # PyTorch calls this once the program has initialised CUDA, if it ever does.
            torch.cuda._lazy_call(_start_polling_allocator)
        except Exception:
            pass


# ---- PyTorch ----


def _run_known_work(torch: Any) -> bytes | None:
    try:
        with torch.autograd.profiler.record_function(_CHECK_NAME):
            torch.empty(0, device="cpu")
    except Exception as error:
        return _encode(f"a known operator raised {error!r}")
    return None


def _hook(torch: ModuleType) -> None:
    # A thread that finds the check under way leaves the rest to the one that is running it.
    if _lock.acquire(blocking=False):
        try:
            if _call("hotlap_pytorch_begin_check"):
                failure: bytes | None = b"the check was interrupted"
                try:
                    failure = _run_known_work(torch)
                finally:
                    _call("hotlap_pytorch_end_check", failure)
        finally:
            _lock.release()
    _watch_allocator(torch)
    is_recording = _is_recording()
    wants_layers = bool(_layer_requests or _call("hotlap_layers_are_wanted"))
    if wants_layers:
        _tell("_hotlap_layers", "prepare", torch)
    _call("hotlap_pytorch_update")
    if is_recording:
        _tell("_hotlap_training", "join_recording", torch)
    if wants_layers or "_hotlap_layers" in sys.modules:
        _tell("_hotlap_layers", "switch", torch, wants_layers and is_recording)
    _tell("_hotlap_devices", "on_torch_import", torch)


def _imported(name: str, module: ModuleType) -> None:
    for function in _after_import.pop(name, ()):
        try:
            function(module)
        except Exception:
            pass


class _TorchLoader:
    """Stands in for a module's loader until the import starts, and then puts it back."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        if name == "_loader":  # a copy that is being unpickled
            raise AttributeError(name)
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        if self._spec.name != "torch":
            self._loader.exec_module(module)
            _imported(self._spec.name, module)
            return
        _call("hotlap_pytorch_loading")
        try:
            self._loader.exec_module(module)
        except BaseException:
            _call("hotlap_pytorch_end_check", None)
            raise
        _hook(module)


class _TorchFinder:
    """Finds nothing of its own. It stays in sys.meta_path, which another import may be walking."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_awaited = name == "torch" or name in _after_import
        if not is_awaited or name in sys.modules or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _TorchLoader(spec)  # type: ignore[assignment]
                return spec
        return None


_finder = _TorchFinder()


def _watch_imports() -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def after_import(name: str, function: Callable[[Any], None]) -> None:
    """Calls `function` with a part of PyTorch: now, or when the program imports it."""
    _after_import.setdefault(name, []).append(function)
    if name in sys.modules:
        _imported(name, sys.modules[name])
    else:
        _watch_imports()


def request_layers(change: int) -> None:
    """Layers are timed while any profile asks for them. Call follow_recording() next."""
    global _layer_requests
    _layer_requests += change


def follow_recording() -> None:
    """Hooks PyTorch while there is a recording: now, or when the program imports it."""
    torch = sys.modules.get("torch")
    if torch is None:
        _watch_imports()
    elif not getattr(getattr(torch, "__spec__", None), "_initializing", False):
        _hook(torch)


# ---- Uncaught exceptions ----


def _place_of(error: BaseException, traceback: TracebackType | None) -> tuple[str, int]:
    """The innermost line of the program's own code, else the innermost of all."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return error.filename, error.lineno
    standard_library = os.path.dirname(os.__file__) + os.sep
    innermost, own = ("", 0), None
    while traceback is not None:
        file = traceback.tb_frame.f_code.co_filename
        innermost = (file, traceback.tb_lineno or 0)
        is_library = "-packages/" in file or os.path.basename(file).startswith("_hotlap_")
        if not is_library and not file.startswith((standard_library, "<frozen ")):
            own = innermost
        traceback = traceback.tb_next
    return own or innermost


def note_exception(error: BaseException, traceback: TracebackType | None) -> None:
    global _noted_exception
    if _noted_exception:
        return
    _noted_exception = True
    kind = type(error)
    prefix = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    try:
        message = str(error)
    except Exception:
        message = "<exception str() failed>"
    if len(message) > 2 * _MESSAGE_END:  # a launcher's ends with the cause
        message = f"{message[:_MESSAGE_END]} ... {message[-_MESSAGE_END:]}"
    file, line = _place_of(error, traceback)
    texts = (prefix + kind.__qualname__, message, file)
    _call("hotlap_note_exception", *map(_encode, texts), line)


def _note_last_exception() -> None:
    error = getattr(sys, "last_value", None)
    traceback = getattr(sys, "last_traceback", None)
    # An exception that a prompt or a test runner shows did not end the program.
    reached_the_top = traceback is None or traceback.tb_frame.f_back is None
    if isinstance(error, BaseException) and reached_the_top and not hasattr(sys, "ps1"):
        note_exception(error, traceback)


def _watch_exceptions() -> None:
    # The hook is in time for a process that then hangs and is killed. The exit handler covers a
    # program that replaces the hook.
    show = sys.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        show(kind, error, traceback)
        _note_last_exception()

    # Some libraries install their own hook only if they find these two the same.
    if show is sys.__excepthook__:
        sys.__excepthook__ = excepthook
    sys.excepthook = excepthook
    atexit.register(_note_last_exception)


def join_run() -> None:
    """Call in a process that `hotlap run` is recording."""
    global _has_joined_run
    if not _has_joined_run and os.environ.get("HOTLAP_RECORDING"):
        _has_joined_run = True
        _watch_exceptions()
        atexit.register(_note_last_allocator)
        follow_recording()
