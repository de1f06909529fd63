"""How well probabilities put the rows of one class before the other's."""

import math

from fastbag.kernels.jit import kernel
from fastbag.kernels.layout import F64, I64

AUC, AVERAGE_PRECISION = range(N_AREAS := 2)


@kernel
def measure_areas(shares: F64, orders: I64, labels: F64, weights: F64, areas: F64) -> None:
    """Write both areas for each row of `shares`, which `orders` sorts with NaN last.

    Rows of equal share pass the threshold together, so each adds a trapezium or a step.
    """
    for case in range(len(shares)):
        share, order = shares[case], orders[case]
        hits = false_alarms = earlier_hits = earlier_alarms = under_roc = under_precision = 0.0
        for item in range(len(order) - 1, -1, -1):
            row = order[item]
            if math.isnan(share[row]):
                continue
            hits += weights[row] * labels[row]
            false_alarms += weights[row] * (1 - labels[row])
            if item == 0 or share[order[item - 1]] != share[row]:
                under_roc += (false_alarms - earlier_alarms) * (hits + earlier_hits) / 2
                under_precision += (hits - earlier_hits) * hits / (hits + false_alarms)
                earlier_hits, earlier_alarms = hits, false_alarms
        areas[case, AUC] = under_roc / (hits * false_alarms)
        areas[case, AVERAGE_PRECISION] = under_precision / hits
