"""The routing table: which loaders serve each rank, and each lane's home."""

from dataclasses import dataclass, field
from typing import Any

from raydali._order.hashing import key


@dataclass(frozen=True)
class Route:
    """A loader that is ready."""

    number: int  # never reused
    actor: Any = field(compare=False)
    feeds: int = field(compare=False)  # it has the plans of the feeds numbered below this


@dataclass(frozen=True)
class Routing:
    version: int = -1
    routes: tuple[Route, ...] = ()

    def serving(self, feed: int) -> list[Route]:
        return [route for route in self.routes if feed < route.feeds]


def share(routes: list[Route], rank: int, world_size: int) -> list[Route]:
    """A rank's equal part of the loaders. One that straddles two parts serves both ranks."""
    return routes[rank * len(routes) // world_size : -(-(rank + 1) * len(routes) // world_size)]


def home(routes: list[Route], lane: int) -> Route:
    """The loader that all ranks ask for a lane. When the pool changes, few lanes move."""
    return max(routes, key=lambda route: key("home", lane, route.number))
