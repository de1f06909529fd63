"""Use every dependency once, from Python and by command. It writes into the current folder."""

import pickle
import subprocess
import sys

import joblib
import numpy as np
import openpyxl
import polars as pl

import fastbag


def command(line: str) -> None:
    subprocess.run([sys.executable, "-I", "-m", "fastbag", *line.split()], check=True)


def main() -> None:
    random = np.random.default_rng(0)
    X = pl.DataFrame(
        {
            "size": random.random(400).round(3),
            "town": random.choice(["Lyon", "Oslo", "Zürich"], 400),
            "day": np.datetime64("2024-01-01") + random.integers(0, 300, 400),
        }
    )
    y = (X["size"] + (X["town"] == "Oslo")).round(3)
    X.with_columns(price=y).write_csv("table.csv", separator=";", decimal_comma=True)

    forest = fastbag.RandomForestRegressor(40, quantiles=True, n_jobs=2, random_state=0)
    forest.set_params(derive="calendar")  # As the commands do.
    assert fastbag.SweepCV(forest, {"max_depth": [1, None]}).fit(X, y).best_score_ > 0.99
    expected = pickle.loads(pickle.dumps(forest.fit(X, y))).predict(X)
    with joblib.parallel_config(backend="loky"):
        np.testing.assert_array_equal(forest.fit(X, y).predict(X), expected)

    command("sweep table.csv --trees 5 --out sweep")
    command("fit table.csv --trees 40 --intervals --save model.fastbag")
    command("predict model.fastbag table.csv --interval 0.9 -o predictions.csv")
    np.testing.assert_array_equal(pl.read_csv("predictions.csv")["prediction"], expected)
    book = openpyxl.Workbook()
    for row in [X.columns, *X.rows()]:
        book.worksheets[0].append(row)
    book.save("table.xlsx")
    command("predict model.fastbag table.xlsx -o predictions.parquet")
    np.testing.assert_array_equal(pl.read_parquet("predictions.parquet")["prediction"], expected)
    np.testing.assert_array_equal(fastbag.load("model.fastbag").predict(X), expected)

    command("tune table.csv --trees 20 --save tuned.fastbag")
    command("predict tuned.fastbag table.csv --explain -o explained.csv")
    assert pl.read_csv("explained.csv")["contribution_town"].abs().to_numpy().mean() > 0.4


if __name__ == "__main__":
    main()
