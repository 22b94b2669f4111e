"""``python peer_adelie.py FOLDER``: runs the tasks that peers.py wrote into FOLDER.

An additive model from adelie's group lasso: orthonormalised cubic B-splines, a path of 30
penalties, an unpenalised refit of each set of variables on it, and BIC. It imports nothing of
panne's, so that it can run in another environment.
"""

import sys
import time
from pathlib import Path

import adelie
import numpy as np
from scipy import linalg, special
from scipy.interpolate import BSpline

SIZE = 25  # columns for each variable
MEANS = {"gaussian": lambda eta: eta, "binomial": special.expit, "poisson": np.exp}


def expand(x):
    """Return the model matrix, and for each variable its knots, means and rotation."""
    matrix, bases = np.empty((x.shape[1], len(x) * SIZE), order="F"), []
    for j, column in enumerate(x):
        knots = np.pad(np.linspace(column.min(), column.max(), SIZE - 1), 3, "edge")
        splines = BSpline.design_matrix(column, knots, 3).toarray()[:, 1:]
        means = splines.mean(axis=0)
        gram = splines.T @ splines / len(column) - np.outer(means, means) + 1e-9 * np.eye(SIZE)
        rotation = linalg.inv(linalg.cholesky(gram))
        matrix[:, j * SIZE : (j + 1) * SIZE] = splines @ rotation - means @ rotation
        bases.append((knots, means, rotation))
    return matrix, bases


def refit(matrix, y, family, groups):
    """Return the BIC and the coefficients of an unpenalised fit on some variables."""
    blocks = [matrix[:, j * SIZE : (j + 1) * SIZE] for j in groups]
    design = np.column_stack([np.ones(len(y)), *blocks])
    n, size = design.shape
    if family == "gaussian":
        beta = np.linalg.solve(design.T @ design + 1e-8 * np.eye(size), design.T @ y)
        return n * np.log(np.sum((y - design @ beta) ** 2)) + size * np.log(n), beta
    eta = special.logit((y + 0.5) / 2) if family == "binomial" else np.log(y + 0.5)
    loss = np.inf
    for _ in range(25):
        mean = MEANS[family](eta)
        variance = mean * (1 - mean) if family == "binomial" else mean
        scaled = design * np.sqrt(variance)[:, None]
        gram = scaled.T @ scaled + 1e-8 * np.eye(size)
        beta = np.linalg.solve(gram, design.T @ (variance * eta + y - mean))
        eta = design @ beta
        cumulant = np.logaddexp(0, eta) if family == "binomial" else np.exp(eta)
        previous, loss = loss, 2 * np.sum(cumulant - y * eta)
        if abs(previous - loss) < 1e-5 * n:
            break
    return loss + size * np.log(n), beta


def fit(x, y, family):
    """Return the intercept, and a spline for each variable that is kept."""
    matrix, bases = expand(x)
    path = adelie.grpnet(
        matrix,
        getattr(adelie.glm, family)(y),
        groups=np.arange(0, matrix.shape[1], SIZE),
        lmda_path_size=30,
        progress_bar=False,
    )
    best = (np.inf, None, ())
    for groups in dict.fromkeys(tuple(np.unique(row.indices // SIZE)) for row in path.betas):
        if len(groups) * SIZE > len(y) / 2:
            break
        bic, beta = refit(matrix, y, family, groups)
        if bic < best[0]:
            best = (bic, beta, groups)
        elif len(groups) > len(best[2]) + 2:
            break
    _, beta, groups = best
    splines = {}
    for j, block in zip(groups, beta[1:].reshape(-1, SIZE), strict=True):
        knots, means, rotation = bases[j]
        weights = rotation @ block
        splines[j] = BSpline(knots, np.append(0, weights) - means @ weights, 3)
    return beta[0], splines


def main(folder):
    for i, line in enumerate((folder / "tasks.txt").read_text().splitlines()):
        rows, _, family, _, kinds = line.split()
        y, x, test = np.split(np.fromfile(folder / f"{i}.in"), int(rows) * np.r_[1, 1 + len(kinds)])
        x, test = x.reshape(len(kinds), -1), test.reshape(len(kinds), -1)
        start = time.process_time()
        intercept, splines = fit(x, y, family)
        middle = time.process_time()
        eta = np.full(test.shape[1], intercept)
        for j, spline in splines.items():
            eta += spline(test[j])
        prediction = MEANS[family](eta)
        np.r_[middle - start, time.process_time() - middle, prediction].tofile(folder / f"{i}.out")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
