"""One way to run panne and each of its peers on a list of data sets."""

import argparse
import importlib.util
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import panne

ENGINES = ("panne", "panne-classic")
PEERS = ("bam", "earth", "gamrs", "adelie", "ebm", "ebm-default", "pygam", "boosting")
_HERE = Path(__file__).parent
_SETTINGS = {**{name: {"method": name} for name in ENGINES}, "panne-auto": {"interactions": "auto"}}

Predictor = Callable[[pd.DataFrame], object]


class NotRun(Exception):
    """A peer that is not installed, or that failed."""


@dataclass(frozen=True)
class Task:
    """Fit ``y`` on all other columns of `train`, then predict its mean in the rows of `test`.

    Factors are categorical columns with the same categories in both frames. `k` is the basis
    size of the peers that need one; 0 leaves their default.
    """

    train: pd.DataFrame
    test: pd.DataFrame
    family: str = "gaussian"
    k: int = 30

    @property
    def predictors(self) -> pd.Index:
        return self.train.columns.drop("y")


@dataclass(frozen=True)
class Outcome:
    """Predicted means, and the CPU seconds of the two calls."""

    prediction: np.ndarray
    fit_seconds: float
    predict_seconds: float


def add_arguments(parser: argparse.ArgumentParser, default: Sequence[str]) -> None:
    parser.add_argument("--peers", nargs="*", choices=PEERS + ENGINES[1:], default=list(default))
    parser.add_argument("--adelie", default=sys.executable, help="a Python that has adelie")


def run(method: str, tasks: Sequence[Task], adelie: str = sys.executable) -> list[Outcome] | None:
    """Run one method on every task. If a peer cannot, say why and return None."""
    if method in _SETTINGS:
        return [_timed(partial(_panne, **_SETTINGS[method]), task) for task in tasks]
    try:
        if method == "adelie":
            return _in_process([adelie, str(_HERE / "peer_adelie.py")], tasks)
        if method in ("bam", "earth"):
            return _in_process(["Rscript", str(_HERE / "peer_r.R"), method], tasks)
        module, fit = {
            "gamrs": ("gamrs", _gamrs),
            "ebm": ("interpret", partial(_ebm, interactions=0)),
            "ebm-default": ("interpret", _ebm),
            "pygam": ("pygam", _pygam),
            "boosting": ("sklearn", _boosting),
        }[method]
        if importlib.util.find_spec(module) is None:
            raise NotRun("it is not installed")
        return [_timed(fit, task) for task in tasks]
    except Exception as error:  # one peer's failure must not cost the rest of a long run
        print(f"{method} not run: {error}", file=sys.stderr)
        return None


def _timed(fit: Callable[[Task], Predictor], task: Task) -> Outcome:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", panne.errors.ConvergenceWarning)
        start = time.process_time()
        predict = fit(task)
        middle = time.process_time()
        prediction = predict(task.test)
        end = time.process_time()
    return Outcome(np.asarray(prediction, dtype=float), middle - start, end - middle)


def _panne(task: Task, **settings: str) -> Predictor:
    return panne.fit("y ~ s(.)", task.train, family=task.family, **settings).predict


def _matrix(frame: pd.DataFrame, columns: pd.Index) -> np.ndarray:
    factors = frame[columns].select_dtypes("category")
    codes = {name: factors[name].cat.codes for name in factors}
    return frame[columns].assign(**codes).to_numpy(float)


def _gamrs(task: Task) -> Predictor:
    from gamrs import Gam

    model = Gam(k_default=task.k or 10, method="fREML", family=task.family)
    model.fit(_matrix(task.train, task.predictors), task.train.y.to_numpy(float))
    return lambda new: model.predict(_matrix(new, task.predictors), scale="response")


def _ebm(task: Task, **settings: int) -> Predictor:
    from interpret import glassbox

    x, y = task.train[task.predictors], task.train.y
    if task.family == "binomial":
        model = glassbox.ExplainableBoostingClassifier(n_jobs=1, **settings).fit(x, y)
        return lambda new: model.predict_proba(new[x.columns])[:, 1]
    loss = "poisson_deviance" if task.family == "poisson" else "rmse"
    model = glassbox.ExplainableBoostingRegressor(n_jobs=1, objective=loss, **settings)
    model.fit(x, y)
    return lambda new: model.predict(new[x.columns])


def _pygam(task: Task) -> Predictor:
    from pygam import LinearGAM, LogisticGAM, PoissonGAM

    model = {"gaussian": LinearGAM, "binomial": LogisticGAM, "poisson": PoissonGAM}[task.family]()
    model.gridsearch(_matrix(task.train, task.predictors), task.train.y.to_numpy(), progress=False)
    return lambda new: model.predict_mu(_matrix(new, task.predictors))


def _boosting(task: Task) -> Predictor:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    x, y = task.train[task.predictors], task.train.y
    settings = {
        "learning_rate": 0.05,
        "max_iter": 1000,
        "early_stopping": True,
        "n_iter_no_change": 20,
        "categorical_features": "from_dtype",
        "random_state": 0,
    }
    if task.family == "binomial":
        model = HistGradientBoostingClassifier(**settings).fit(x, y)
        return lambda new: model.predict_proba(new[x.columns])[:, 1]
    loss = "poisson" if task.family == "poisson" else "squared_error"
    model = HistGradientBoostingRegressor(loss=loss, **settings).fit(x, y)
    return lambda new: model.predict(new[x.columns])


def _in_process(command: list[str], tasks: Sequence[Task]) -> list[Outcome]:
    """Hand all tasks to one process of another language or environment, which times itself.

    Task i is a line of tasks.txt (rows, test rows, family, k, and "f" or "n" for each predictor)
    and the float64 file i.in (y, then the training and the test matrix by columns). The answer,
    i.out, holds the two times and the predictions.
    """
    if shutil.which(command[0]) is None:
        raise NotRun(f"{command[0]} was not found")
    with tempfile.TemporaryDirectory() as name:
        folder, lines = Path(name), []
        for i, task in enumerate(tasks):
            dtypes = task.train.dtypes[task.predictors]
            kinds = "".join("f" if dtype == "category" else "n" for dtype in dtypes)
            lines.append(f"{len(task.train)} {len(task.test)} {task.family} {task.k} {kinds}\n")
            with open(folder / f"{i}.in", "wb") as file:
                task.train.y.to_numpy(float).tofile(file)
                for frame in (task.train, task.test):
                    _matrix(frame, task.predictors).T.tofile(file)
        (folder / "tasks.txt").write_text("".join(lines))
        done = subprocess.run([*command, name], capture_output=True, text=True)
        if done.returncode:
            raise NotRun(" ".join(done.stderr.split()[-20:]) or f"exit {done.returncode}")
        print(done.stdout, end="", file=sys.stderr)
        answers = [np.fromfile(folder / f"{i}.out") for i in range(len(tasks))]
    return [Outcome(answer[2:], answer[0], answer[1]) for answer in answers]
