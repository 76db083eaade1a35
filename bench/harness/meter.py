"""What the runner needs of a workload."""

from abc import ABC, abstractmethod

from .model import Sample


class Meter(ABC):
    """A workload under way on one rig, whose servers run during every call."""

    # Client transactions on the subscriber, measured or not; set by finish().
    transactions = 0

    @abstractmethod
    def slice(self, seconds: float, *, measured: bool = True) -> None:
        """Work for about this long, then leave nothing running."""

    @abstractmethod
    def finish(self) -> dict[str, list[Sample]]:
        """End the workload, and return the samples of each series in order."""

    @abstractmethod
    def close(self) -> None:
        """End any process that is left, whether or not finish() was called."""
