"""The exceptions that einfuse raises, and its warnings."""

import builtins
import inspect
import warnings


def warn(message: str) -> None:
    """Points at the nearest line outside einfuse and PyTorch."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("einfuse", "torch"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


class Error(Exception):
    """The base of every error that einfuse raises."""

    __module__ = "einfuse"


class ValueError(Error, builtins.ValueError):
    """A spec, an epilogue, a shape, an overlap or an option is wrong. Nothing was written."""

    __module__ = "einfuse"


class TypeError(Error, builtins.TypeError):
    """An argument is of the wrong kind or element type. Nothing was written."""

    __module__ = "einfuse"


class DeviceError(Error, RuntimeError):
    """The GPU, its driver, the kernel compiler or the system failed, is missing or is out of memory."""

    __module__ = "einfuse"
