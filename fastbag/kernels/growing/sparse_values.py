"""Note the classes of each node as it is grown, where there are too many for a table."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I64, U16, Node


class Listing(NamedTuple):
    """An entry for each class of each node, in the order of growing."""

    nodes: I64
    channels: U16
    shares: F64
    size: I64  # One item. It is above the capacity once an entry has found no room.
    inner: bool  # Whether nodes that split are listed too.


def allocate_listing(capacity: int, inner: bool) -> Listing:
    nodes, channels = np.empty(capacity, np.int64), np.empty(capacity, np.uint16)
    return Listing(nodes, channels, np.empty(capacity), np.zeros(1, np.int64), inner)


@inline
def list_classes(listing: Listing, number: int, node: Node) -> bool:
    """Return whether there was room."""
    first, count = listing.size[0], node.classes.size[0]
    listing.size[0] += count
    if first + count > len(listing.nodes):
        return False
    for place in range(count):
        entry, channel = np.uint64(first + place), np.uint32(node.classes.present[place])
        listing.nodes[entry], listing.channels[entry] = number, channel
        listing.shares[entry] = node.value[channel]
    return True
