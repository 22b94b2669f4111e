"""Intervals and tests over a grid of observational designs, beside mgcv's."""

import argparse
import hashlib
import pickle
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binom
from tqdm import tqdm

import panne
from benchmarks.grid_designs import DESIGNS, FAMILIES, SIZES, SMOOTH, Cell, Sample, cells, simulate
from benchmarks.tables import geometric_mean, print_table

_SCRIPT = Path(__file__).with_name("grid_mgcv.R")
_COLUMNS = [*SMOOTH, "d", "w", "time", "y"]
_NULLS = ("s(null)", "d")
# Each share that has bounds: its heading, and the least and the most that it may be.
_BOUNDS = {
    "cover": ("Cover", 0.92, 0.98),
    "tenth": ("Tenth", 0.85, 1.0),
    "new": ("New y", 0.92, 0.98),
    "new tenth": ("New y, tenth", 0.85, 1.0),
    "s(null)": ("s(null)", 0.02, 0.08),
    "d": ("d", 0.02, 0.08),
}

Measures = dict[str, object] | None  # of one data set; None if its fit failed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the grid")
    for name, choices in {"designs": DESIGNS, "families": FAMILIES, "sizes": SIZES}.items():
        group.add_argument(f"--{name}", nargs="+", choices=list(choices), default=list(choices))
    group.add_argument("--peers", nargs="*", choices=["mgcv"], default=["mgcv"])
    group.add_argument("--cache", type=Path, metavar="FILE", help="a pickle of mgcv's results")


def measure(cell: Cell, sample: Sample, p_values: Sequence[float], limits: np.ndarray) -> Measures:
    """Score one fit by the limits of its confidence and then of its prediction intervals."""
    order = np.argsort(sample.data[[*SMOOTH, "d"]].to_numpy(), axis=0, kind="stable")

    def tenths(truth, lower, upper):
        covered = ((lower <= truth) & (truth <= upper))[order]
        return covered.reshape(10, cell.rows // 10, -1).mean(axis=1).ravel()

    found = dict(zip([*_NULLS, "power"], p_values, strict=True))
    found |= {"cover": tenths(sample.eta, *limits[:2]), "width": np.mean(limits[1] - limits[0])}
    if cell.family == "gaussian":
        found["new"] = tenths(sample.fresh, *limits[2:])
    return found


def run_panne(cell: Cell, seed: int) -> Measures:
    sample = simulate(cell, seed)
    data, weights = sample.data, "w" if cell.design == "weights" else None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = panne.fit(cell.formula, data, family=cell.family, weights=weights)
            summary = model.summary()
            bands = [model.predict(data, type="link", interval="confidence")]
            if cell.family == "gaussian":
                # Sampling weights have mean 1, and say nothing about a new row's noise.
                bands.append(model.predict(data.assign(w=1.0), interval="prediction"))
    except Exception as error:  # counted in the table, so that a long run survives it
        print(f"panne failed on {cell}, seed {seed}: {error!r}", file=sys.stderr)
        return None
    terms = summary.terms.p_value
    p_values = terms["s(null)"], summary.coefficients.p_value["d"], terms["s(x3)"]
    limits = np.array([band[side] for band in bands for side in ("lower", "upper")])
    return measure(cell, sample, p_values, limits)


def run_mgcv(
    grid: Sequence[Cell], seeds: Sequence[int], cache: Path | None
) -> dict[Cell, list[Measures]]:
    """Fit in one R process whatever the cache lacks. If that fails, say why and return nothing.

    The cache is keyed by the data and the R script, so a change to either is never served stale.
    """
    known = pickle.loads(cache.read_bytes()) if cache and cache.exists() else {}
    script, keys, missing = _SCRIPT.read_bytes(), {cell: [] for cell in grid}, []
    with tempfile.TemporaryDirectory() as name:
        folder, lines = Path(name), []
        for cell in grid:
            line = f"{cell.family}\t{cell.formula}\n"
            for seed in seeds:
                values = simulate(cell, seed).data[_COLUMNS].to_numpy().T
                # Single precision hides the last bits, which depend on the BLAS.
                digest = hashlib.sha256(script + line.encode() + values.astype("f4").tobytes())
                keys[cell].append(key := digest.hexdigest())
                if key not in known:
                    values.tofile(folder / f"{len(missing)}.in")
                    lines.append(line)
                    missing.append((key, cell, seed))
        if missing:
            (folder / "tasks.txt").write_text("".join(lines))
            print(f"mgcv fits {len(missing)} data sets", file=sys.stderr)
            if not shutil.which("Rscript") or subprocess.run(["Rscript", _SCRIPT, name]).returncode:
                print("mgcv not run: Rscript is missing or failed", file=sys.stderr)
                return {}
        for i, (key, cell, seed) in enumerate(missing):
            known[key] = None
            if (path := folder / f"{i}.out").exists():
                p_values, limits = np.split(np.fromfile(path), [3])
                known[key] = measure(cell, simulate(cell, seed), p_values, limits.reshape(4, -1))
    if cache and missing:
        cache.write_bytes(pickle.dumps(known))
    return {cell: [known[key] for key in keys[cell]] for cell in grid}


def summarise(results: Sequence[Measures]) -> dict[str, float]:
    """Pool the data sets of a cell. "x miss" is 1 if x is out of bounds beyond chance."""
    fits = [result for result in results if result]
    n = len(fits)
    row = {"fits": n, "failed": len(results) - n}
    if not fits:
        return row
    for whole, worst in (("cover", "tenth"), ("new", "new tenth")):
        if whole in fits[0]:
            tenths = np.array([fit[whole] for fit in fits])
            lowest = tenths[:, tenths.mean(axis=0).argmin()]
            for name, shares in ((whole, tenths.mean(axis=1)), (worst, lowest)):
                _, low, high = _BOUNDS[name]
                share, error = shares.mean(), shares.std(ddof=1) / np.sqrt(n) if n > 1 else np.inf
                miss = not low - 2 * error <= share <= high + 2 * error
                row |= {name: share, f"{name} error": error, f"{name} miss": float(miss)}
    for name in _NULLS:
        p_values = np.array([fit[name] for fit in fits])
        count, (_, low, high) = np.sum(p_values < 0.05), _BOUNDS[name]
        miss = min(binom.cdf(count, n, low), binom.sf(count - 1, n, high)) < 0.025
        row |= {name: count / n, f"{name} error": np.sqrt(0.05 * 0.95 / n)}
        row |= {f"{name} miss": float(miss), f"{name} tail": np.mean(p_values < 0.001)}
    row["width"] = np.mean([fit["width"] for fit in fits])
    row["power"] = np.mean([fit["power"] < 0.05 for fit in fits])
    row["no p"] = sum(np.isnan([fit[name] for name in (*_NULLS, "power")]).any() for fit in fits)
    return row


def _percent(value: float, digits: int = 0) -> str:
    return "" if pd.isna(value) else f"{100 * value:.{digits}f}"


def _cell_row(cell: Cell, rows: Sequence[pd.Series]) -> dict[str, object]:
    shown = {"Design": cell.design, "Family": cell.family, "Rows": cell.rows, "x": cell.source}

    def join(texts):
        texts = list(texts)
        return " / ".join(texts) if any(texts) else ""

    for name, (heading, *_) in _BOUNDS.items():
        digits = int(name in ("cover", "new"))
        shown[heading] = join(
            _percent(row[name], digits) + "*" * int(row[f"{name} miss"] == 1) for row in rows
        )
        if name in _NULLS:
            shown[f"{name} < .001"] = join(_percent(row[f"{name} tail"], 1) for row in rows)
    shown["Width"] = join(f"{row.width:.3g}" for row in rows)
    return shown | {"Power": join(_percent(row.power) for row in rows)}


def _pooled_row(method: str, table: pd.DataFrame) -> dict[str, object]:
    shown = {"Method": method}
    for name, (heading, low, high) in _BOUNDS.items():
        shares = table[name].dropna()
        if len(shares):
            outside, missed = (~shares.between(low, high)).sum(), table[f"{name} miss"].sum()
            shown[heading] = f"{_percent(shares.mean(), 1)} ({outside}, {missed:.0f}*)"
            if name in _NULLS:
                shown[f"{name} < .001"] = _percent(table[f"{name} tail"].mean(), 2)
    counts = {"Failed": int(table.failed.sum()), "No p-value": int(table["no p"].sum())}
    return shown | {"Power": _percent(table.power.mean(), 1)} | counts


def _compare(ours: pd.DataFrame, theirs: pd.DataFrame) -> None:
    """Compare width and power in the cells where mgcv's intervals, or its test, are honest."""
    ratios = (ours.width / theirs.width)[theirs.cover >= 0.92].dropna()
    if len(ratios):
        print(
            f"Width over mgcv's in the {len(ratios)} cells where it covers 92 % or more: "
            f"{geometric_mean(ratios):.3f}, at most {ratios.max():.2f}; "
            f"over 1.05 in {(ratios > 1.05).sum()}."
        )
    held = ((theirs["s(null)"] <= 0.08) | (theirs["s(null) miss"] == 0)) & ours.power.notna()
    if held.any():
        a, b = ours.power[held], theirs.power[held]
        error = np.sqrt(a * (1 - a) / ours.fits[held] + b * (1 - b) / theirs.fits[held])
        print(
            f"Power in the {held.sum()} cells where mgcv's test of s(null) holds its level: "
            f"{_percent(a.mean(), 1)} % over {_percent(b.mean(), 1)} % is "
            f"{a.mean() / b.mean() if b.any() else np.nan:.3f}; lower in {(a < b).sum()}, "
            f"and beyond chance in {(a < b - 2 * error).sum()}."
        )


def report(arguments: argparse.Namespace) -> None:
    seeds = range(arguments.seed, arguments.seed + arguments.repeats)
    grid = [
        cell
        for cell in cells()
        if cell.design in arguments.designs
        and cell.family in arguments.families
        and cell.size in arguments.sizes
    ]
    if not grid or not seeds:
        sys.exit("These options leave the grid without a data set.")
    peer = run_mgcv(grid, seeds, arguments.cache) if arguments.peers else {}
    bar = tqdm(grid, "grid", leave=False, disable=None)
    results = {"panne": {cell: [run_panne(cell, seed) for seed in seeds] for cell in bar}}
    results |= {"mgcv": peer} if peer else {}
    columns = [name + part for name in _BOUNDS for part in ("", " error", " miss", " tail")]
    columns += ["width", "power", "fits", "failed", "no p"]
    tables = {
        method: pd.DataFrame([summarise(found[cell]) for cell in grid], columns=columns)
        for method, found in results.items()
    }
    print_table(
        f"The grid, in % of {len(seeds)} data sets a cell: {' / '.join(tables)}",
        [_cell_row(cell, [t.iloc[i] for t in tables.values()]) for i, cell in enumerate(grid)],
    )
    print_table(
        f"Means over {len(grid)} cells (cells out of bounds, and those beyond chance*)",
        [_pooled_row(method, table) for method, table in tables.items()],
    )
    errors = {row[0]: tables["panne"][f"{name} error"].mean() for name, row in _BOUNDS.items()}
    print(
        "Monte Carlo standard error in a cell, in points:",
        "; ".join(f"{k} {_percent(v, 1)}" for k, v in errors.items() if np.isfinite(v)) + ".",
        f"Of the mean size: {_percent(errors['d'] / np.sqrt(len(grid)), 1)}.",
    )
    if peer:
        _compare(tables["panne"], tables["mgcv"])
