"""Whole surfaces against bam's thin-plate spline: error, time and the coverage of the bands."""

import argparse
import itertools
import shutil
import subprocess
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import panne
from benchmarks.tables import geometric_mean, print_table

Function = Callable[[np.ndarray, np.ndarray], np.ndarray]
FORMULAS = {"isotropic": "y ~ s(a, b, isotropic=True)", "te": "y ~ te(a, b)"}
_TEST_ROWS = 2000


def _bump(a: np.ndarray, b: np.ndarray, x: float, y: float, sa: float, sb: float) -> np.ndarray:
    return np.exp(-(((a - x) / sa) ** 2) - ((b - y) / sb) ** 2)


def _franke(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    slope = np.exp(-((9 * a + 1) ** 2) / 49 - (9 * b + 1) / 10)
    peaks = 0.75 * _bump(a, b, 2 / 9, 2 / 9, 2 / 9, 2 / 9) + 0.75 * slope
    peaks += 0.5 * _bump(a, b, 7 / 9, 1 / 3, 2 / 9, 2 / 9)
    return peaks - 0.2 * _bump(a, b, 4 / 9, 7 / 9, 1 / 9, 1 / 9)


def _random(stream: np.random.Generator, reach: float, smoothness: float) -> Function:
    """Draw a Matérn field from its spectrum, which is a t distribution."""
    waves = stream.normal(size=(2, 400)) / reach
    waves /= np.sqrt(stream.chisquare(2 * smoothness, 400) / (2 * smoothness))
    phases = stream.uniform(0, 2 * np.pi, 400)
    return lambda a, b: np.cos(np.column_stack([a, b]) @ waves + phases).sum(axis=1)


def _peaks(stream: np.random.Generator) -> Function:
    places, widths = stream.uniform(0.1, 0.9, (3, 2)), (0.03, 0.05, 0.08)
    return lambda a, b: a + sum(2 * _bump(a, b, *p, w, w) for p, w in zip(places, widths))  # noqa: B905


def _chirp(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    distance = np.hypot(a - 0.2, b - 0.3)
    return np.sqrt(distance) * np.sin(2.2 / (distance + 0.12))


FIELDS: dict[str, dict[str, Callable[[np.random.Generator], Function]]] = {
    "smooth": {
        "two hills": lambda _: (
            lambda a, b: 1.5 * _bump(a, b, 0.2, 0.3, 0.3, 0.4) + _bump(a, b, 0.7, 0.8, 0.3, 0.4)
        ),
        "Franke": lambda _: _franke,
        "waves": lambda _: lambda a, b: np.sin(7 * a + 3 * b) * np.cos(6 * b - 2 * a),
        "random": lambda stream: _random(stream, 0.17, 100.0),
    },
    "sharp": {
        "peaks": _peaks,
        "front": lambda _: lambda a, b: np.tanh(30 * (b - 0.5 - 0.2 * np.sin(5 * a))),
        "plateau": lambda _: lambda a, b: (np.hypot(a - 0.6, b - 0.45) < 0.22) + 0.5 * a * b,
        "chirp": lambda _: _chirp,
    },
    # A thin-plate spline is close to the best possible estimator of this one.
    "rough": {"Matérn": lambda stream: _random(stream, 0.2, 1.5)},
}


def simulate(kind: str, name: str, rows: int, family: str, seed: int) -> tuple[pd.DataFrame, ...]:
    """Return rows to fit and rows to test, whose column `link` is the truth."""
    stream = np.random.default_rng([seed, rows, zlib.crc32(name.encode())])
    field, (a, b) = FIELDS[kind][name](stream), stream.uniform(size=(2, rows + _TEST_ROWS))
    link = field(a, b)
    link = (link - link.mean()) / link.std()
    if family == "gaussian":
        y = link + stream.normal(0, 0.5, len(a))
    elif family == "poisson":
        y = stream.poisson(np.exp(link := 1 + 0.5 * link))
    else:
        y = stream.binomial(1, expit(link := 1.5 * link))
    frame = pd.DataFrame({"a": a, "b": b, "y": y, "link": link})
    return frame[:rows], frame[rows:]


def _scores(test: pd.DataFrame, found: pd.DataFrame, seconds: float) -> tuple[float, ...]:
    errors = found["fit"].to_numpy() - test["link"].to_numpy()
    return np.mean(errors**2), seconds, np.mean(np.abs(errors) < 1.96 * found["se"].to_numpy())


def run(method: str, train: pd.DataFrame, test: pd.DataFrame, family: str) -> tuple[float, ...]:
    """Return the mean squared error of the link, the CPU seconds and the coverage."""
    if method != "bam":
        start = time.process_time()
        model = panne.fit(FORMULAS[method], train, family=family)
        seconds, inside = time.process_time() - start, test.clip(train.min(), train.max(), axis=1)
        return _scores(test, model.predict(inside, type="link", interval="confidence"), seconds)
    if shutil.which("Rscript") is None:
        return (np.nan,) * 3
    with tempfile.TemporaryDirectory() as name:
        train.to_csv(Path(name, "train.csv"))
        test.to_csv(Path(name, "test.csv"))
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), name, family], check=True)
        answer = pd.read_csv(Path(name, "answer.csv"))
    return _scores(test, answer, answer["seconds"][0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[500, 2000, 20_000])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--family", choices=["gaussian", "poisson", "binomial"], default="gaussian")
    parser.add_argument("--terms", nargs="*", choices=list(FORMULAS), default=list(FORMULAS))
    parser.add_argument("--cache", type=Path, help="a pickle of bam's scores")
    arguments = parser.parse_args()
    file, family = arguments.cache, arguments.family
    cached = pd.read_pickle(file) if file and file.exists() else {}
    for term in arguments.terms:  # so that no time includes loading code
        run(term, *simulate("smooth", "waves", 200, family, 0), family)
    tables: dict[str, list[dict]] = {term: [] for term in arguments.terms}
    for kind, rows in itertools.product(FIELDS, arguments.rows):
        for name in FIELDS[kind]:
            scores: dict[str, list] = {method: [] for method in ("bam", *tables)}
            for seed in arguments.seeds:
                key = (kind, name, rows, family, seed)
                frames = simulate(*key)
                if key not in cached:
                    cached[key] = run("bam", *frames, family)
                    if file:
                        pd.to_pickle(cached, file)
                for method, own in scores.items():
                    own.append(cached[key] if method == "bam" else run(method, *frames, family))
            theirs = np.mean(scores["bam"], axis=0)
            for term, table in tables.items():
                ours = np.mean(scores[term], axis=0)
                row = {"Kind": kind, "Field": name, "Rows": rows, "MSE": ours[0] / theirs[0]}
                row |= {"Time": ours[1] / theirs[1], "Coverage": ours[2]}
                table.append(row | {"bam's coverage": theirs[2]})
    for term, table in tables.items():
        totals = pd.DataFrame(table).drop(columns=["Field", "Rows"]).groupby("Kind", sort=False)
        totals = totals.agg(geometric_mean).reset_index().assign(Field="geometric mean")
        title = f"{FORMULAS[term]}, {family}: MSE and CPU time over those of bam"
        print_table(title, table + totals.to_dict("records"), 2)


if __name__ == "__main__":
    main()
