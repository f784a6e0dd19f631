"""A bounded cache that threads share."""

import threading
from collections.abc import Hashable
from typing import TypeVar

Value = TypeVar("Value")


class Cache(dict[Hashable, Value]):
    """Read it as a dictionary, which takes no lock. When it is full, the oldest entry goes."""

    ENTRIES = 4096

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def add(self, key: Hashable, value: Value) -> Value:
        with self._lock:
            if len(self) >= self.ENTRIES:
                del self[next(iter(self))]
            self[key] = value
        return value

    def clear(self) -> None:
        with self._lock:
            super().clear()
