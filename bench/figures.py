"""What a workload measures, and the target that it is held to."""

from collections.abc import Callable
from dataclasses import dataclass


class Failure(Exception):
    """A workload could not be measured. The message says why."""


@dataclass(frozen=True)
class Target:
    text: str
    is_met: Callable[[float, float], bool]  # given our figure and the peer's


def times(ratio: float) -> Target:
    return Target(f"≥ {ratio:g}x", lambda ours, peer: ours >= ratio * peer)


def at_most_times(ratio: float) -> Target:
    return Target(f"≤ {ratio:g}x", lambda ours, peer: ours <= ratio * peer)


def at_least(bound: float) -> Target:
    return Target(f"≥ {bound:g}", lambda ours, _: ours >= bound)


def at_most(bound: float) -> Target:
    return Target(f"≤ {bound:g}", lambda ours, _: ours <= bound)


AHEAD = Target("> 1x", lambda ours, peer: ours > peer)
LOWER = Target("< 1x", lambda ours, peer: ours < peer)
NO_WORSE = at_most_times(1)


@dataclass(frozen=True)
class Figure:
    """One line of a table."""

    label: str
    unit: str
    ours: float
    peer: float | None = None
    target: Target | None = None
    peer_name: str = "stock"
    note: str = ""
    megabytes: int | None = None  # for a point of the miss-ratio curve

    @property
    def ratio(self) -> float | None:
        return self.ours / self.peer if self.peer else None

    @property
    def verdict(self) -> str:
        if not self.target:
            return ""
        return "met" if self.target.is_met(self.ours, self.peer or 0) else "short"
