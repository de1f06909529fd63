import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def shops():
    """Text levels, numeric codes and a number. Each level has its own slope or offset."""
    random, n_rows = np.random.default_rng(0), 1500
    shop, postcode = random.integers(0, 12, n_rows), random.integers(0, 60, n_rows)
    X = pd.DataFrame(
        {
            "shop": pd.Series([f"shop {k}" for k in shop]).mask(random.random(n_rows) < 0.05),
            "postcode": 1000 + 7 * postcode,
            "size": random.normal(size=n_rows).astype(np.float32),
        }
    )
    y = random.normal(size=12)[shop] * X["size"] * 2 + random.normal(size=60)[postcode]
    return X, (y + random.normal(size=n_rows) / 2).to_numpy()
