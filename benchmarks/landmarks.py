"""What a GroupSAM model's landmarks and weights tell about its fitted rows."""

import warnings

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

from benchmarks.tables import print_table
from panne import GroupSAMOptions, fit

ROWS, DRAWS = 200, 10
CASES = [("gaussian", 3), ("gaussian", 10), ("gaussian", 30), ("laplacian", 5), ("laplacian", 15)]


def disclosure(kernel: str, width: int, seed: int) -> dict[str, float]:
    """Fit one group on half of a sample, and compare that half with the other."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(2 * ROWS, width))
    y, fitted = 1.5 * x[:, 0] + random.normal(size=2 * ROWS) > 0, np.arange(2 * ROWS) < ROWS
    frame, options = pd.DataFrame(x).add_prefix("x"), GroupSAMOptions(kernel=kernel)
    data, groups = frame.assign(y=y)[fitted], {"g": list(frame)}
    model = fit("y ~ .", data, method="groupsam", groups=groups, options=options)
    part = model.solution.components[0]
    distances = cdist(part.basis.standardise(x.T, hold=False), part.basis.landmarks)
    signs = (part.weights[distances.argmin(axis=1)] > 0) == y
    hits = model.predict(frame).to_numpy() == y
    return {
        "Membership AUC": roc_auc_score(fitted, -distances.min(axis=1)),
        "Sign, fitted": signs[fitted].mean(),
        "Sign, new": signs[~fitted].mean(),
        "Prediction, fitted": hits[fitted].mean(),
        "Prediction, new": hits[~fitted].mean(),
    }


def main() -> None:
    warnings.simplefilter("ignore")  # about new rows out of range
    rows = []
    for kernel, width in CASES:
        draws = pd.DataFrame([disclosure(kernel, width, seed) for seed in range(DRAWS)])
        rows.append({"Kernel, variables": f"{kernel}, {width}", **draws.mean()})
    print_table(f"What landmarks tell about {ROWS} fitted rows, {DRAWS} draws", rows, 2)


if __name__ == "__main__":
    main()
