"""Keeps another framework's GPU arrays alive while queued work may still read them.

A framework reuses freed memory in the order of its own streams, and knows nothing of the stream that a call runs on.
"""

import collections
from collections.abc import Callable, Sequence

from einfuse._adapters.base import Adapter, Description


class Loans:
    """Threads share it without a lock: each step on the containers is atomic."""

    def __init__(self) -> None:
        #: The oldest first: whether a call's work has finished, and the arrays that it reads.
        self.pending: collections.deque[tuple[Callable[[], bool], Sequence[Description]]] = collections.deque()
        self._captured: dict[tuple[int, int], Description] = {}

    def settle(self, adapter: Adapter, device: int, borrowed: Sequence[Description]) -> None:
        """Holds the arrays of the call that was just queued, and lets go of those whose work has finished.

        It never waits for the GPU.
        """
        if adapter.is_capturing(device):
            # Every replay reads these addresses, and nothing tells when the graph is destroyed. Asking about earlier
            # work would invalidate the capture.
            self._captured.update({(device, described[0]): described for described in borrowed})
            return
        if borrowed:
            self.pending.append((adapter.mark(device), borrowed))
        while True:
            try:
                loan = self.pending.popleft()
            except IndexError:
                return
            if not loan[0]():
                self.pending.appendleft(loan)
                return


LOANS = Loans()
