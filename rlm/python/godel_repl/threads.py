"""Treats the threads that the model's code starts as part of its block."""

from __future__ import annotations

import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType


def interrupt(sources: dict[str, str]) -> None:
    """A signal reaches only the main thread. The idle workers of a pool are left alone."""
    try:
        import ctypes
    except ImportError:
        return
    for thread, frame in sys._current_frames().items():
        if thread != get_ident() and _is_inside(frame, sources):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread), ctypes.py_object(SystemExit)
            )


def _is_inside(frame: FrameType | None, sources: dict[str, str]) -> bool:
    while frame and frame.f_code.co_filename not in sources:
        frame = frame.f_back
    return frame is not None
