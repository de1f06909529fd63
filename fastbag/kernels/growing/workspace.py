"""Size the working memory that the grower indexes without checks."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from fastbag.kernels.criteria.classes import allocate_classes
from fastbag.kernels.criteria.summary import Criterion
from fastbag.kernels.growing.bag import Bag, allocate_bag
from fastbag.kernels.growing.compact import Compact, allocate_compact
from fastbag.kernels.growing.node_queue import NodeQueue, allocate_agenda
from fastbag.kernels.layout import F64, U8, Classes, GrowthRules, Node, Split
from fastbag.kernels.splitters.features import Pool
from fastbag.kernels.splitters.window import Scan
from fastbag.kernels.vectors.lanes import LANES
from fastbag.kernels.vectors.memory import aligned


class Splitter(Protocol):
    """A way to find splits, with its working memory. Each has a compiled grower of its own."""

    @property
    def pool(self) -> Pool: ...

    @property
    def scan(self) -> Scan: ...

    @property
    def cancel(self) -> U8:
        """One item, which another thread sets to end the fit."""

    def summarise(self, criterion: Criterion, node: Node) -> Any:
        """Write the prediction. Return its `weight`, `impurity`, `pure`, `unit` and `loss`."""

    def find_split(
        self, criterion: Criterion, rules: GrowthRules, node: Node, summary: Any, /
    ) -> Split:
        """Return the best allowed cut, with its ranks left in `scan.column`, or `NO_SPLIT`."""


class Scratch(NamedTuple):
    """One thread's working memory, by stage."""

    bag: Bag
    agenda: NodeQueue
    compact: Compact
    value: F64  # These three are lent to each `Node`.
    residuals: F64
    classes: Classes
    search: Splitter


def allocate_scratch(n_rows: int, n_channels: int, rules: GrowthRules, search: Splitter) -> Scratch:
    return Scratch(
        bag=allocate_bag(n_rows),
        agenda=allocate_agenda(n_rows, rules),
        compact=allocate_compact(),
        value=np.empty(n_channels),
        residuals=aligned(n_rows + LANES),
        classes=allocate_classes(n_channels),
        search=search,
    )


def count_bytes(record: Any) -> int:
    """Return the size of a record's own arrays. Those that threads share are read-only."""
    if isinstance(record, tuple):
        return sum(map(count_bytes, record))
    return record.nbytes if isinstance(record, np.ndarray) and record.flags.writeable else 0
