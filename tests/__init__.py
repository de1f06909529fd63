import pytest

# pytest explains a failed `assert` only in the modules that it knows to rewrite.
pytest.register_assert_rewrite(
    "tests.export.helpers", "tests.helpers", "tests.oracle", "tests.sweep.helpers"
)
