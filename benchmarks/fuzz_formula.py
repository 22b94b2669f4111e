"""Fuzz formulas and data: each must end, quickly, in a finite design or a `PanneError`.

Run as ``python benchmarks/fuzz_formula.py --seconds 60 --seed 0``. Each kind of failure is printed
once, with the formula that caused it, and the exit status is 1 if there was any.
"""

import argparse
import dataclasses
import datetime
import decimal
import json
import random
import resource
import sys
import time
import traceback
import warnings

import numpy as np
import pandas as pd
from scipy import sparse

from panne import fit
from panne.design.calls import BUILT_IN
from panne.design.prepare import prepare
from panne.errors import PanneError, PanneWarning
from panne.formula import update_formula

SLOW = 3.0  # seconds of CPU
MEMORY = 4 << 30
FUNCTIONS = [*sorted(BUILT_IN), "s", "offset", "c", "cbind", "own", "np.log", "Q", "eval"]
OPERATORS = [*"+-*/:^<>&|%", "**", "||", "%in%", "%%", "//", "==", "!="]
LITERALS = ["0", "1", "2", "3", "0.5", "1e999", "pi", "TRUE", "F", '"a"', '"2020-01-09"', "Sum"]
LITERALS += ["contr.treatment(3, base=2)", "contr.sum(3)", "Treatment(2)"]
OPTIONS = ["by", "degree", "select", "period", "shape", "raw", "levels", "ref", "base", "x"]
OPTIONS += ["ordered", "df", "max_df", "isotropic", "knots", "breaks", "labels", "intercept"]
FUNCTIONS += ["te", "ar", "Surv", "strata", "seq"]
LITERALS += ["c(0, 0.5, Inf)", "seq(0, 1, 0.25)"]
NOISE = [*"()[]`'\"\\,=~.!#;{}@$ \n\x00é−", "s(", ".)", "lambda", "__import__", "9^9^9^9"]


def messy_frame(rows: int = 40) -> pd.DataFrame:
    random = np.random.default_rng(0)
    x, k = random.uniform(0.1, 0.9, rows), random.integers(0, 4, rows)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.permutation(rows), "D")
    letters = random.choice(list("abc"), rows)
    frame = pd.DataFrame(
        {
            "y": random.normal(size=rows),
            "x": x,
            "my x": x[::-1] * 1e200,
            "k": k.astype("int8"),
            "nullable": pd.array(k, dtype="Int16"),
            "money": [decimal.Decimal(int(value)) for value in k],
            "b": x > 0.5,
            "maybe": pd.array(x > 0.3, dtype="boolean"),
            "f": letters,
            "g": pd.Categorical(random.choice(list("uv"), rows), list("wvu")),
            "bins": pd.cut(x, 3),
            "ranked": pd.Categorical(letters, list("cdab"), ordered=True),
            "codes": pd.Categorical(k),
            "mixed": pd.Series([1, "a", 2.5, (1, 2)] * (rows // 4)),
            "one": "same",
            "flat": 1.0,
            "t": days,
            "zoned": days.tz_localize("Europe/Oslo"),
            "day": days.date,
            "month": days.to_period("M"),
            "lapse": days - days.min(),
            "clock": [datetime.time(int(hour)) for hour in k],
        }
    )
    for name in ("x", "nullable", "maybe", "f", "t", "day", "lapse", "money", "clock"):
        frame.loc[random.integers(rows), name] = None
    return frame


class Writer:
    """Writes random formulas, most of them nearly right."""

    def __init__(self, seed: int, names: list[str]) -> None:
        self.random = random.Random(seed)
        self.names = [name if name.isidentifier() else f"`{name}`" for name in names]

    def expression(self, depth: int) -> str:
        pick, roll = self.random.choice, self.random.random()
        if depth <= 0 or roll < 0.4:
            return pick(self.names if self.random.random() < 0.8 else LITERALS)
        if roll < 0.55:
            return f"{self.expression(depth - 1)} {pick(OPERATORS)} {self.expression(depth - 1)}"
        if roll < 0.62:
            return f"{pick(['', '-', '!'])}({self.expression(depth - 1)})"
        return self.call(pick(FUNCTIONS), depth)

    def call(self, function: str, depth: int) -> str:
        pick = self.random.choice
        args = [self.expression(depth - 1) for _ in range(pick([1, 1, 1, 1, 2, 2, 3]))]
        if self.random.random() < 0.25:
            value = pick([*LITERALS, '"convex"', 'c("c", "a", "b")', *self.names[:12]])
            args.append(f"{pick(OPTIONS)}={value}")
        return f"{function}({', '.join(args)})"

    def term(self, depth: int) -> str:
        pick, roll = self.random.choice, self.random.random()
        if roll < 0.1 and depth:
            groups = pick(["", f"{pick(self.names)}{pick(':/+')}"]) + self.expression(1)
            effects = pick(["", "0 + "]) + pick(["1", self.term(depth - 1)])
            return f"({effects} {pick(['|', '||'])} {groups})"
        if roll < 0.3:
            return self.call(pick(["s", "s", "s", "te", "ar", "ns", "bs", "cut"]), 2)
        if roll < 0.5:
            return self.call(pick([*FUNCTIONS, *["I", "C", "poly", "own"] * 10]), 3)
        if roll < 0.7 and depth:
            return f"({self.term(depth - 1)} {pick('+-*:/')} {self.term(depth - 1)})"
        return pick([*self.names, ".", "s(.)", "0", "1", "(f + g + x)^2"])

    def formula(self) -> str:
        pick = self.random.choice
        left = pick(["y", "y", "b", "g", pick(self.names), self.expression(2), "cbind(k, 5 - k)"])
        terms = [f"{pick('++++-')} {self.term(2)}" for _ in range(pick([1, 1, 2, 3]))]
        text = f"{left} ~ {' '.join(terms)}"
        while self.random.random() < 0.15:
            at = self.random.randrange(len(text))
            text = text[:at] + pick(NOISE) + text[at + pick([0, 0, 1, 3]) :]
        return text


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def check(formula: str, frame: pd.DataFrame, role: str, chance: random.Random) -> None:
    functions = {"own": lambda x, *rest, **options: x}
    weights = chance.choice([None, None, None, "k"])
    prepared = prepare(formula, frame, response=role, weights=weights, functions=functions)
    if role == "numeric" and chance.random() < 0.3:
        model = fit(formula, frame, weights=weights, functions=functions)
        model.summary().as_text(), model.predict(frame, interval="confidence")
    spec, design = prepared.spec, prepared.design
    try:
        json.dumps(dataclasses.asdict(dataclasses.replace(spec, labels=None)), allow_nan=False)
        again = spec.replay(frame, response=True, functions=functions).design
        spec.replay(frame.iloc[:0], functions=functions)
        spec.replay(frame.loc[prepared.index[:1]].astype(object), functions=functions)
    except PanneError as error:
        raise AssertionError(f"the fitted rows are refused: {error}") from error
    assert design.ordinary.shape == (prepared.rows_used, len(spec.ordinary_names))
    assert spec.classes is None or len(spec.classes) > 1
    fitted, replayed = ([d.response, dense(d.ordinary), *d.columns] for d in (design, again))
    for first, second in zip(fitted, replayed, strict=True):
        assert not np.isinf(first).any() and len(first) == prepared.rows_used
        np.testing.assert_allclose(first, second)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", PanneWarning)

    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    frame = messy_frame()
    writer, failures, tried, accepted = Writer(args.seed, list(frame)), set(), 0, 0
    while time.process_time() < args.seconds:
        formula, start = writer.formula(), time.process_time()
        role = writer.random.choice(["numeric", "numeric", "binary", "classes"])
        tried += 1
        try:
            if tried % 10 == 0:
                formula = f"{formula} ; {(change := writer.formula().replace('y', '.'))}"
                formula = update_formula(formula.removesuffix(f" ; {change}"), change)
            check(formula, frame, role, writer.random)
            accepted += 1
        except PanneError:
            pass
        except Exception as error:
            ours = [f for f in traceback.extract_tb(error.__traceback__) if "panne" in f.filename]
            place = f"{ours[-1].name}:{ours[-1].lineno}" if ours else str(error)[-30:]
            if (place, type(error)) not in failures:
                failures.add((place, type(error)))
                print(f"{formula!r} ({role}) at {place}: {error!r:.250}")
        if time.process_time() - start > SLOW:
            failures.add((formula, TimeoutError))
            print(f"{formula!r} is slow")
    print(f"{tried:,} formulas, {accepted:,} accepted, {len(failures)} kinds of failure")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
