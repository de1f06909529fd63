"""The area under the ROC curve and the average precision of a binary classifier."""

import math

from fastbag.kernels.jit import kernel
from fastbag.kernels.layout import F64, I64

N_AREAS = 2
AUC, AVERAGE_PRECISION = range(N_AREAS)


@kernel
def compute_areas(probabilities: F64, orders: I64, labels: F64, weights: F64, areas: F64) -> None:
    """Write both metrics of several models to `areas`, which is (n_models, N_AREAS).

    `probabilities` is (n_models, n_rows), for the positive class, and `orders` is its argsort along
    the rows. Rows with NaN sort last and are skipped. `labels` are 0 or 1.

    The threshold sweeps downwards, while `tp` and `fp` sum the weights of the true and the false
    positives. Tied rows pass it together, and add one trapezium to the AUC and one step to the
    average precision.
    """
    for model in range(len(probabilities)):
        scores, order = probabilities[model], orders[model]
        tp = fp = previous_tp = previous_fp = roc_area = precision_area = 0.0
        for i in range(len(order) - 1, -1, -1):
            row = order[i]
            if math.isnan(scores[row]):
                continue
            tp += weights[row] * labels[row]
            fp += weights[row] * (1 - labels[row])
            if i == 0 or scores[order[i - 1]] != scores[row]:
                roc_area += (fp - previous_fp) * (tp + previous_tp) / 2
                precision_area += (tp - previous_tp) * tp / (tp + fp)
                previous_tp, previous_fp = tp, fp
        areas[model, AUC] = roc_area / (tp * fp)
        areas[model, AVERAGE_PRECISION] = precision_area / tp
