"""Read checkpoint files, and find the scores that a sweep stored in formats 1 and 2.

Format 1 served only models with no wrapper. A file's name is a single digest of the data, the split
and some candidates. Those candidates may differ in `n_estimators` and, unless their trees are
pruned after growing, in `max_depth` and `min_samples_split`. More parameters can share a fit now,
so one job's scores may be spread over several files.

In format 2, a job's file is named `<key>-<content>.json`. The key is a digest of the data, the
split, the candidates, the seed offset and the scores of a reference job. The content is a digest of
the file's `inputs` and its own scores.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

_Params = dict[str, Any]
_Candidate = tuple[_Params, _Params]
_TOLERANCE = 1e-9  # Scores that scikit-learn computed then may be summed in another order now.


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Turn the errors of parsing a checkpoint file into one that names it."""
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError(f"{path} is damaged. Delete it to have that fit redone.") from None


def read_checkpoint_file(path: Path, expected: int) -> dict[str, Any]:
    """Return a file's fields. Raise a `ValueError` if it is damaged or not in this format."""
    with reporting_damage(path):
        fields = json.loads(path.read_bytes())
        if (actual := fields.pop("format")) == expected:
            np.array(list(fields["scores"].values()), float)  # Raises unless they are numbers.
            return fields
    raise ValueError(f"{path} has format {actual!r}, from a newer fastbag. Upgrade to read it.")


@dataclass
class Format2Folder:
    """The format-2 files that a folder holds for one sweep's data and scorers.

    A job is described by the digests of its split and of its candidates, and by its seed offset.
    """

    folder: Path
    data_digest: str
    fingerprint: Callable[[Any], str]

    @cached_property
    def _files_by_key(self) -> dict[str, list[dict[str, Any]]]:
        """The fields of each file whose contents match its name."""
        files = defaultdict(list)
        for path in sorted(self.folder.glob("*-*.json")):
            key, _, content = path.stem.partition("-")
            if len(key) == len(content) == len(self.data_digest):
                fields = read_checkpoint_file(path, 2)
                if content == self.fingerprint([fields.get("inputs"), _main_scores_text(fields)]):
                    files[key].append(fields)
        return files

    def load(self, job: Sequence[Any], reference_digest: str) -> list[dict[str, Any]]:
        """Return the fields of a job's outcomes, from runs whose reference had this digest."""
        return self._files_by_key.get(self._key(job, reference_digest), [])

    def load_references(self, job: Sequence[Any]) -> dict[str, dict[str, Any]]:
        """Return the outcomes of a job that was its own reference, by their reference digest."""
        found = {}
        for key, files in self._files_by_key.items():
            for fields in files:
                digest = self.fingerprint(_main_scores_text(fields))
                if key == self._key(job, digest):
                    found[digest] = fields
        return found

    def _key(self, job: Sequence[Any], reference_digest: str) -> str:
        return self.fingerprint([self.data_digest, *job, reference_digest])


def _main_scores_text(fields: dict[str, Any]) -> str:
    scores = fields["scores"]
    return json.dumps({key: scores[key] for key in scores if not key.startswith("(replicate) ")})


@dataclass
class Format1Folder:
    """The format-1 files that a folder holds for one sweep's data and scorers."""

    folder: Path
    X: Any
    y: Any
    fit_params: _Params
    groups: Any
    scoring: dict[str, Any]
    train_scores: bool
    fingerprint: Callable[[Any], str]

    @cached_property
    def _names(self) -> set[str]:
        return {path.stem for path in self.folder.glob("*.json") if "-" not in path.stem}

    @cached_property
    def _data_digest(self) -> str:
        weights = self.fit_params.get("sample_weight")
        return self.fingerprint([self.X, self.y, weights, self.groups, self.scoring])

    def may_hold(self, split: Any, seed_offset: int) -> bool:
        """Return whether the folder has format-1 files, and that format can serve such a job.

        It had one seed and no training scores, and could not detect a change to a callable scorer.
        Its out-of-bag scores, for which `split` is None, were not corrected to all the trees.
        """
        if seed_offset or self.train_scores or split is None:
            return False
        return bool(self._names) and not any(map(callable, self.scoring.values()))

    def load(
        self, split: Any, candidates: Sequence[_Candidate], make_estimator: Callable[[_Params], Any]
    ) -> dict[str, Any] | None:
        """Return the fields of one outcome for all these candidates, or None if a file is missing.

        Each candidate is a pair: the nested parameters that the grid sets, and all the settings of
        its trees. `make_estimator` returns the candidates' estimator with some parameters set.
        """
        files: dict[Any, dict[int, _Params]] = defaultdict(dict)
        for index, (params, tree) in enumerate(candidates):
            is_pruned = tree.get("max_leaf_nodes") or tree.get("ccp_alpha")
            names = ["n_estimators"] + ([] if is_pruned else ["max_depth", "min_samples_split"])
            varied = {name: v for name, v in params.items() if name.split("__")[-1] in names}
            # The type is part of the key, since 1 and 1.0 have different digests.
            fixed = tuple((name, type(v), v) for name, v in params.items() if name not in varied)
            files[fixed][index] = varied
        split_digest = self.fingerprint(split)
        scores: dict[str, Any] = defaultdict(lambda: np.full(len(candidates), np.nan))
        for fixed, by_index in files.items():
            estimator = make_estimator({name: value for name, _, value in fixed})
            candidates_digest = self.fingerprint([estimator, list(by_index.values())])
            name = self.fingerprint([self._data_digest, split_digest, candidates_digest])
            if name not in self._names:
                return None
            stored = read_checkpoint_file(self.folder / f"{name}.json", 1)
            for key, values in stored["scores"].items():
                scores[key][list(by_index)] = values
        return stored | {"scores": {key: values.tolist() for key, values in scores.items()}}


def scores_agree(stored: Mapping[str, list[float]], fresh: Mapping[str, list[float]]) -> bool:
    """Return whether a fresh run reproduced every stored score, up to rounding."""
    are_close = partial(np.allclose, rtol=_TOLERANCE, atol=0, equal_nan=True)
    return all(are_close(values, fresh.get(name, np.inf)) for name, values in stored.items())
