"""A bounded cache that threads share."""

import collections
import contextlib
from collections.abc import Hashable
from typing import TypeVar

Value = TypeVar("Value")


class Cache(collections.OrderedDict[Hashable, Value]):
    """When it is full, the oldest entry goes. It has no lock of its own, which a forked child could inherit held."""

    ENTRIES = 4096

    def add(self, key: Hashable, value: Value) -> Value:
        self[key] = value
        with contextlib.suppress(KeyError):  # Another thread may clear it meanwhile.
            while len(self) > self.ENTRIES:
                self.popitem(last=False)
        return value
