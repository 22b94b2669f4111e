"""Fuzz the loader of model files: ``python -m benchmarks.fuzz_model_file [cases] [seed]``.

Each case edits a saved model's description or numbers and repairs its checksums. The file must
then be refused with a ModelFileError, or load and answer with nothing worse than a PanneError.
"""

import collections
import json
import random
import resource
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from pathlib import Path

import numpy as np

import panne
from panne.errors import ModelFileError
from panne.persistence.schema import RECORD_TYPES
from tests.models.samples import PERMANENT, predictions, sample_data, sample_model

PATIENCE = 3.0  # seconds of CPU for one case
MEMORY = 4 << 30
ODD_VALUES = [
    *(None, True, False, 0, 1, 2, -1, 7, 10**6, 2**62, 10**400, 0.0, -0.5, 1e308, 5e-324),
    *("", "x", "factor", "date", "<i8", "|b1", "F", "open('x')", "9^9^9^9", "poly(x, 20)"),
    *([], [0], [[]], [0, 0], ["x"], {}, {"type": "float", "value": "nan"}, *RECORD_TYPES),
]


def places(node):
    """Yield every container of a JSON document with each of its keys."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def mutate(text, numbers, rng):
    document, numbers = json.loads(text), bytearray(numbers)
    spots = list(places(document))
    (node, key), (other, name) = rng.sample(spots, 2)
    move = rng.random()
    if move < 0.2:
        at = rng.choice(
            [rng.randrange(len(numbers) // 8), rng.randrange(min(300, len(numbers) // 8))]
        )
        value = rng.choice([0.0, -1.0, np.nan, np.inf, 1e308, 5e-324, -1, 99, 2**40])
        numbers[8 * at : 8 * at + 8] = np.array(value).tobytes()
    elif move < 0.3:
        del node[key]
    elif move < 0.4:
        node[key] = json.loads(json.dumps(other[name]))
    else:
        alike = [value for value in ODD_VALUES if type(value) is type(node[key])]
        node[key] = rng.choice(alike if alike and move < 0.8 else ODD_VALUES)
    return json.dumps(document), numbers


def use(model, data):
    model.summary().as_html()
    model.nodes, model.path  # noqa: B018
    predictions(model, data)
    for label in model.summary().terms.index:
        model.partial_dependence(label)
    if model.solution.family is not None:
        model.equation()


def outcome(path, data):
    try:
        model = panne.load(path)
    except ModelFileError as error:
        return "FAILED: out of memory" if isinstance(error.__cause__, MemoryError) else "refused"
    try:
        use(model, data)
    except panne.PanneError:
        return "loaded, then refused"
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = [each for each in frames if "panne" in Path(each.filename).parts][-1]
        return f"FAILED: {type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    return "loaded"


def main(cases=2000, seed=0):
    warnings.simplefilter("ignore")
    data, counts, originals = sample_data(20, seed=1), collections.Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.panne")
        for name in PERMANENT:
            sample_model(name).save(path)
            with zipfile.ZipFile(path) as archive:
                originals.append((archive.read("model.json"), archive.read("arrays.bin")))
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        for case in range(seed, seed + cases):
            rng = random.Random(case)
            text, numbers = mutate(*rng.choice(originals), rng)
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("model.json", text)
                archive.writestr("arrays.bin", numbers)
            start, result = time.process_time(), outcome(path, data)
            result = "FAILED: slow" if time.process_time() - start > PATIENCE else result
            if result.startswith("FAILED") and result not in counts:
                print(f"seed {case}: {result}")
            counts[result] += 1
    for result, count in counts.most_common():
        print(f"{count:7d}  {result}")
    return any(result.startswith("FAILED") for result in counts)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
