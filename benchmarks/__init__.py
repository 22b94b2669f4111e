"""Commands that measure panne beside its peers.

Importing the package limits the numerical libraries to one thread, or to BENCHMARK_THREADS.
"""

import os

for _name in ("OPENBLAS", "OMP", "MKL", "RAYON", "NUMBA"):
    os.environ[f"{_name}_NUM_THREADS"] = os.environ.get("BENCHMARK_THREADS", "1")
