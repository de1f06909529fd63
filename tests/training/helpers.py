"""Control over how trees are grown, beyond what the estimators offer."""

from unittest import mock

from fastbag.training import growing
from fastbag.training.grow_job import GrowJob


def with_rules(**fields):
    """Return a context in which trees grow with these fields of `GrowthRules` replaced."""
    real = GrowJob.rules
    return mock.patch.object(GrowJob, "rules", lambda self: real(self)._replace(**fields))


def with_gini_grower(is_used):
    """Use the Gini grower wherever it can be used, or nowhere."""
    return mock.patch.object(growing, "is_gini_grower_faster", return_value=is_used)
