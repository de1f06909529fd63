"""Pickle a model as the contents of its model file, so that no pickle names an internal class."""

from functools import partial
from typing import Any

from fastbag.compat.pickles import upgrade_state
from fastbag.estimators.sklearn_members import SklearnMembers
from fastbag.estimators.sklearn_trees import tree_parameters
from fastbag.model.file.container import ModelContents
from fastbag.model.file.reading import from_contents
from fastbag.model.file.writing import to_contents
from fastbag.model.fitted import FittedModel


class ModelPicklingMixin:
    """For the classes that users pickle.

    Each of them also sets `__module__`, so that pickles name it as `fastbag.X` wherever it moves.
    """

    _model: FittedModel
    _member: Any  # The unfitted scikit-learn estimator that describes the members.

    def __getstate__(self) -> dict[str, Any]:
        state = dict(self.__dict__)
        if "_model" in state:
            state["_model"] = to_contents(self._model)._asdict()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade_state(state)
        if "_model" in state:
            contents, make_members = ModelContents(**state["_model"]), None
            if "estimators" in contents.description:
                make_members = partial(SklearnMembers.from_description, contents.description)
            state["_model"] = from_contents(contents, "The pickle", make_members)
            if "_member" in state and state["_model"].is_compiled:
                # This release of scikit-learn may have parameters that the stored tree lacks.
                state["_member"] = type(state["_member"])(**tree_parameters(state["_member"]))
        self.__dict__.update(state)
