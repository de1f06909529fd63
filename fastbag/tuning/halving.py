"""The rounds of a race, which AutoForests and sweeps share.

Each round keeps a fixed number of competitors at most, as in successive halving (Jamieson and
Talwalkar, 2016). As in racing (Maron and Moore, 1993), a paired test also drops any competitor that
is clearly behind the leader.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from fastbag.evaluation.comparisons import Difference

Competitor = TypeVar("Competitor")
# The competitors from best to worst, and those of them that are not clearly behind.
Ranking = tuple[list[Competitor], list[Competitor]]
_CLEARLY_BEHIND = 2.5  # In standard errors of the paired difference.


class Round(NamedTuple):
    """How many trees each competitor has after a round, and the most competitors that go on."""

    n_trees: int
    n_survivors: int


def is_clearly_behind(deficit: Difference) -> bool:
    """Return whether to drop a competitor whose score is this far below the leader's."""
    return deficit.exceeds(_CLEARLY_BEHIND)


def run_rounds(
    running: list[Competitor],
    rounds: Iterable[Round],
    grow_and_rank: Callable[[list[Competitor], int], Ranking[Competitor]],
    drop: Callable[[Competitor], None] = lambda _: None,
) -> tuple[list[Competitor], list[Competitor]]:
    """Return the survivors and the dropped competitors, each from best to worst."""
    dropped: list[Competitor] = []
    for n_trees, n_survivors in rounds:
        if len(running) <= 1:
            break
        ranked, contenders = grow_and_rank(running, n_trees)
        running = contenders[:n_survivors]
        losers = [competitor for competitor in ranked if competitor not in running]
        for competitor in losers:
            drop(competitor)
        dropped = losers + dropped
    return running, dropped
