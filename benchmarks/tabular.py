"""Held-out loss and time on real tables as they come, with their gaps and rare levels."""

import argparse
import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from benchmarks import peers
from benchmarks.real_data import (
    DATA,
    Table,
    pooled_loss,
    rdataset,
    with_categories,
    with_seen_levels,
    with_totals,
)
from benchmarks.tables import print_table
from panne.errors import PanneError

OURS = ("panne", "panne-auto")
PEERS = ("boosting", "bam", "ebm", "ebm-default")  # the slowest last
_FOLDS, _MOST_FOLDS, _ENOUGH_HELD_OUT = 4, 3, 700  # default EBM takes up to minutes a fit
_MANY_CURVES, _NARROW_BASIS = 30, 5  # with its default basis, bam took over 10 minutes on 56 curves


def _table(source: str, response: str, family: str = "gaussian", left_out: str = "") -> Table:
    return Table(partial(rdataset, *source.split("/")), response, family, left_out.split())


def _logged(table: Table) -> Table:
    def read() -> pd.DataFrame:
        frame = table.read()
        return frame.assign(**{table.response: np.log(frame[table.response])})

    return replace(table, read=read)


HALVES = {
    "development": {
        "concrete": DATA["concrete"],
        "boston": _table("MASS/Boston", "medv", left_out="black"),
        "wage": _table("ISLR/Wage", "wage", left_out="logwage region"),
        "airfare": DATA["airfare"],
        "doctor-visits": DATA["doctor-visits"],
        "spam": DATA["spam"],
        "cells": DATA["cells"],
        # These have gaps.
        "titanic": _table("carData/TitanicSurvival", "survived", "binomial"),
        "births": _table("openintro/ncbirths", "weight", left_out="lowbirthweight"),
        "credit": _table("modeldata/credit_data", "Status", "binomial"),
        "ames-raw": _logged(_table("openintro/ames", "price", left_out="Order PID")),
    },
    "set-aside": {
        "college": _table("ISLR/College", "Outstate"),
        "quakes": _table("datasets/quakes", "stations", "poisson"),
        "sacramento": _logged(_table("modeldata/Sacramento", "price")),
        "saratoga": _table("mosaicData/SaratogaHouses", "price"),
        "computers": _logged(_table("Ecdat/Computers", "price")),
        "mortgages": _table("AER/HMDA", "deny", "binomial"),
        "phone-churn": _table("modeldata/mlc_churn", "churn", "binomial"),
        # These have gaps.
        "pima": _table("MASS/Pima.tr2", "type", "binomial"),
        "cirrhosis": _logged(_table("survival/pbc", "bili", left_out="id time status")),
        "gestation": _table("mosaicData/Gestation", "wt", left_out="id plurality outcome date sex"),
        "chile": _table("carData/Chile", "statusquo"),
    },
}
TABLES = {name: table for half in HALVES.values() for name, table in half.items()}


@cache
def _frame(name: str) -> pd.DataFrame:
    return TABLES[name].frame()


def _splits(frame: pd.DataFrame, family: str) -> Iterator[peers.Task]:
    count = min(math.ceil(_ENOUGH_HELD_OUT * _FOLDS / len(frame)), _MOST_FOLDS)
    for a, b in itertools.islice(KFold(_FOLDS, shuffle=True, random_state=0).split(frame), count):
        yield peers.Task(frame.iloc[a], frame.iloc[b], family, k=0)


def _filled(task: peers.Task) -> peers.Task:
    """Make a gap a level, or the fitted rows' median and an indicator: bam takes no gaps."""
    medians = task.train.median(numeric_only=True)
    gaps = [name for name in medians.index if task.train[name].isna().any()]

    def fill(frame: pd.DataFrame) -> pd.DataFrame:
        marks = {f"{name} missing": frame[name].isna() * 1.0 for name in gaps}
        factors = frame.select_dtypes("category")
        levels = {f: factors[f].cat.add_categories("(gap)").fillna("(gap)") for f in factors}
        return frame.fillna(medians).assign(**marks, **levels)

    k = _NARROW_BASIS * (len(medians) > _MANY_CURVES)
    return with_seen_levels(replace(task, train=fill(task.train), test=fill(task.test), k=k))


def tasks_for(name: str, method: str) -> list[peers.Task]:
    """Split a table. panne gets it untouched, and each peer with the least that it needs."""
    frame = _frame(name) if method in OURS else with_categories(_frame(name))
    tasks = _splits(frame, TABLES[name].family)
    return list(map(_filled, tasks) if method == "bam" else tasks)


def score(name: str, method: str) -> tuple[float, float]:
    """Return the held-out loss and the CPU seconds of a fit, or NaN if the method fails."""
    tasks = tasks_for(name, method)
    try:
        outcomes = peers.run(method, tasks)
    except PanneError as error:
        print(f"{method} failed on {name}: {error}", file=sys.stderr)
        outcomes = None
    if outcomes is None:
        return np.nan, np.nan
    return pooled_loss(tasks, outcomes), float(np.mean([o.fit_seconds for o in outcomes]))


def _read(file: Path | None) -> dict[tuple[str, str], tuple[float, float]]:
    return pd.read_pickle(file) if file and file.exists() else {}


def peer_scores(names: list[str], methods: list[str], file: Path | None) -> dict:
    """Score the peers that the cache lacks, and add each to it as soon as it is known."""
    scores = _read(file)
    for method, name in itertools.product(methods, names):
        if (name, method) not in scores and np.isfinite(result := score(name, method)).all():
            scores = {**scores, **_read(file), (name, method): result}
            if file:
                pd.to_pickle(scores, partly := file.with_suffix(".part"))
                partly.replace(file)
    return scores


def rows(name: str, scores: dict) -> tuple[dict, dict]:
    """Return a table's row of losses and its row of times, with the ratios that matter."""
    frame, methods = _frame(name), OURS + PEERS
    pairs = zip(*(scores.get((name, method), (np.nan, np.nan)) for method in methods), strict=True)
    loss, time = (dict(zip(methods, values, strict=True)) for values in pairs)
    loss["panne / best additive"] = loss["panne"] / np.fmin(loss["bam"], loss["ebm"])
    for row in (loss, time):
        for other in ("ebm-default", "boosting", "panne"):
            row[f"auto / {other}"] = row["panne-auto"] / row[other]
    size, gaps = f"{len(frame)} × {frame.shape[1] - 1}", frame.isna().any(axis=1).mean()
    about = {"Data": name, "Size": size, "Rows with gaps": f"{gaps:.0%}"}
    return {**about, **loss}, {"Data": name, **time}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=[*HALVES, "both"], default="development")
    parser.add_argument("--data", nargs="+", choices=list(TABLES), help="in place of a half")
    parser.add_argument("--panne", nargs="*", choices=OURS, default=list(OURS))
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=list(PEERS), help="to run unless cached"
    )
    parser.add_argument("--cache", type=Path, help="a pickle of the peers' losses and times")
    arguments = parser.parse_args()
    names = arguments.data or list(HALVES.get(arguments.half, TABLES))
    for method in {"panne", *arguments.peers} & {"panne", "boosting", "ebm"}:
        peers.run(method, tasks_for("boston", method)[:1])  # so that no time includes loading code
    scores = peer_scores(names, arguments.peers, arguments.cache)
    scores |= {(name, ours): score(name, ours) for name in names for ours in arguments.panne}
    losses, times = zip(*(rows(name, scores) for name in names), strict=True)
    print_table("Held-out loss: RMSE, or log-loss for a binary response", with_totals(losses))
    print_table("CPU seconds a fit", with_totals(times), 3)


if __name__ == "__main__":
    main()
