"""The exceptions that einfuse raises."""

import builtins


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
