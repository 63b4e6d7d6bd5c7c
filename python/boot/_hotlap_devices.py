"""Hands CUPTI, which serves one tool, to the program's own torch.profiler before that starts."""

from __future__ import annotations

import functools
from typing import Any

import _hotlap_hooks

_is_installed = False


def on_torch_import(torch: Any) -> None:
    """Called before each recording starts, and when PyTorch is imported during one."""
    global _is_installed
    if _is_installed:
        return
    _is_installed = True
    profile = torch.autograd.profiler.profile
    prepare = profile._prepare_trace

    # Also for a profile of the CPU alone, since that too has Kineto set up CUPTI.
    @functools.wraps(prepare)
    def _prepare_trace(*args: Any, **kwargs: Any) -> Any:
        _hotlap_hooks._call("hotlap_cupti_hand_over")
        return prepare(*args, **kwargs)

    profile._prepare_trace = _prepare_trace
    if torch.autograd._profiler_enabled():
        _hotlap_hooks._call("hotlap_cupti_hand_over")
