"""Tables 1 to 3 of the PANNE paper and its slump analysis, beside the published figures."""

import argparse

import numpy as np
from tqdm import tqdm

from benchmarks.peers import ENGINES
from benchmarks.tables import print_table
from panne import ClassicOptions, datasets, fit

# name: table, generator, N, p
CELLS = {
    "1": (1, datasets.example1, 100, 10),
    "200x10": (2, datasets.example2, 200, 10),
    "400x10": (2, datasets.example2, 400, 10),
    "800x10": (2, datasets.example2, 800, 10),
    "200x20": (3, datasets.example2, 200, 20),
    "400x20": (3, datasets.example2, 400, 20),
    "800x20": (3, datasets.example2, 800, 20),
}
# Quoted from the paper: MSE, its standard error, MXDV, its standard error, AverR and AverI.
QUOTED = {
    "1": {
        "PANNE": (0.451, 0.007, 1.876, 0.030, 6.00, 0.00),
        "PARSE": (0.594, 0.019, 2.200, 0.041, 6.00, 0.62),
        "ACOSSO": (0.461, 0.008, 1.819, 0.026, 6.00, 0.19),
        "COSSO": (4.667, 0.036, 5.792, 0.073, 6.00, 0.00),
    },
    "200x10": {
        "PANNE": (0.229, 0.004, 1.575, 0.030, 4.00, 0.00),
        "PARSE": (0.441, 0.016, 2.162, 0.052, 4.00, 0.00),
        "ACOSSO": (0.745, 0.021, 2.735, 0.037, 3.99, 0.01),
        "COSSO": (1.064, 0.024, 3.165, 0.041, 4.00, 0.00),
    },
    "400x10": {
        "PANNE": (0.136, 0.003, 1.312, 0.024, 4.00, 0.00),
        "PARSE": (0.149, 0.004, 1.299, 0.023, 4.00, 0.00),
        "ACOSSO": (0.196, 0.005, 1.581, 0.029, 4.00, 0.00),
        "COSSO": (0.317, 0.010, 2.011, 0.041, 4.00, 0.00),
    },
    "800x10": {
        "PANNE": (0.084, 0.002, 1.204, 0.024, 4.00, 0.00),
        "PARSE": (0.094, 0.002, 1.230, 0.021, 4.00, 0.00),
        "ACOSSO": (0.106, 0.003, 1.292, 0.025, 4.00, 0.00),
        "COSSO": (0.128, 0.003, 1.427, 0.028, 4.00, 0.00),
    },
    "200x20": {
        "PANNE": (0.244, 0.012, 1.575, 0.030, 3.99, 0.00),
        "PARSE": (0.768, 0.038, 2.886, 0.064, 4.00, 0.00),
        "ACOSSO": (1.976, 0.055, 3.832, 0.047, 3.87, 0.18),
        "COSSO": (2.429, 0.049, 4.287, 0.051, 3.92, 0.18),
    },
    "400x20": {
        "PANNE": (0.136, 0.003, 1.297, 0.026, 4.00, 0.00),
        "PARSE": (0.282, 0.007, 2.100, 0.031, 4.00, 0.00),
        "ACOSSO": (0.368, 0.007, 2.150, 0.033, 4.00, 0.00),
        "COSSO": (1.023, 0.014, 3.185, 0.025, 4.00, 0.00),
    },
    "800x20": {
        "PANNE": (0.095, 0.002, 1.214, 0.021, 4.00, 0.00),
        "PARSE": (0.118, 0.004, 1.282, 0.022, 4.00, 0.00),
        "ACOSSO": (0.129, 0.003, 1.408, 0.024, 4.00, 0.00),
        "COSSO": (0.164, 0.002, 1.604, 0.023, 4.00, 0.00),
    },
}
QUOTED_SLUMP = 125.19


def score(engine: str, sample: datasets.Simulation) -> tuple[float, float, int, int]:
    """Return the MSE, the largest deviation, and the relevant and irrelevant terms kept."""
    model = fit(sample.formula, sample.data, method=engine)
    errors = (model.fittedvalues - sample.truth).abs()
    relevant = len({f"s({name})" for name in sample.relevant}.intersection(model.selected))
    return (errors**2).mean(), errors.max(), relevant, len(model.selected) - relevant


def row(cell: str, method: str, figures: tuple[float, ...]) -> dict[str, object]:
    mse, mse_error, deviation, deviation_error, relevant, irrelevant = figures
    return {
        "N": CELLS[cell][2],
        "p": CELLS[cell][3],
        "Method": method,
        "MSE": f"{mse:.3f} ({mse_error:.3f})",
        "MXDV": f"{deviation:.3f} ({deviation_error:.3f})",
        "AverR": f"{relevant:.2f}",
        "AverI": f"{irrelevant:.2f}",
        "MSE / published PANNE": f"{mse / QUOTED[cell]['PANNE'][0]:.2f}",
    }


def measure(cell: str, engine: str, seeds: range, bar: tqdm) -> dict[str, object]:
    _, generate, n, p = CELLS[cell]
    scores = []
    for seed in seeds:
        scores.append(score(engine, generate(n, p, seed)))
        bar.update()
    mean, error = np.mean(scores, axis=0), np.std(scores, axis=0, ddof=1) / len(seeds) ** 0.5
    measured = row(cell, f"`{engine}`", (mean[0], error[0], mean[1], error[1], *mean[2:]))
    measured["AverR"] += f" ({error[2]:.2f})"
    measured["AverI"] += f" ({error[3]:.2f})"
    return measured


def slump(engines: list[str]) -> list[dict[str, object]]:
    data = datasets.load("concrete_slump").drop(columns=["slump", "strength"])
    settings = {
        "panne": {"": None},
        "panne-classic": {
            ", stopping rule": ClassicOptions(nodes=25, lambdas=100),
            ", complete search": ClassicOptions(nodes=25, lambdas=100, complete_search=True),
        },
    }
    rows = []
    for engine in engines:
        for search, options in settings[engine].items():
            model = fit("flow ~ s(.)", data, method=engine, options=options)
            rows.append(
                {
                    "Method": f"`{engine}`{search}",
                    "Kept": ", ".join(model.selected),
                    "RSS/n": (model.resid**2).mean(),
                    "Nodes": len(model.nodes),
                    "Step chosen": f"{model.path.chosen.idxmax() + 1} of {len(model.path)}",
                }
            )
    return [*rows, {"Method": "PANNE, quoted", "Kept": "s(slag), s(water)", "RSS/n": QUOTED_SLUMP}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--cells", nargs="*", choices=list(CELLS), default=list(CELLS))
    parser.add_argument("--repeats", type=int, default=100, help="data sets for each cell")
    parser.add_argument("--seed", type=int, default=0, help="of the first data set")
    arguments = parser.parse_args()
    if arguments.repeats < 2:
        parser.error("a standard error needs --repeats of 2 or more")
    seeds = range(arguments.seed, arguments.seed + arguments.repeats)
    tables: dict[int, list] = {}
    total = len(arguments.cells) * len(arguments.engines) * len(seeds)
    with tqdm(total=total, desc="Fits", leave=False, disable=None) as bar:
        for cell in arguments.cells:
            rows = tables.setdefault(CELLS[cell][0], [])
            rows += [measure(cell, engine, seeds, bar) for engine in arguments.engines]
            rows += [row(cell, f"{name}, quoted", quoted) for name, quoted in QUOTED[cell].items()]
    for table, rows in tables.items():
        print_table(f"Table {table}: mean (standard error) of {len(seeds)} data sets", rows)
    print_table("Concrete slump", slump(arguments.engines), 5)


if __name__ == "__main__":
    main()
