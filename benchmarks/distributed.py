"""A fit from Parquet files that are several times the memory of a two-worker cluster."""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
from dask.distributed import Client, LocalCluster
from tqdm import tqdm

import panne
from benchmarks.tables import print_table


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partitions", type=int, default=140)
    parser.add_argument("--rows", type=int, default=250_000, help="in each partition")
    parser.add_argument("--worker-megabytes", type=int, default=500)
    arguments = parser.parse_args()
    limit = arguments.worker_megabytes * 10**6
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        tempfile.TemporaryDirectory() as name,
        LocalCluster(n_workers=2, memory_limit=limit, local_directory=name, **settings) as cluster,
        Client(cluster) as client,
    ):
        files = [Path(name) / f"{seed}.parquet" for seed in range(arguments.partitions)]
        for seed, file in enumerate(tqdm(files, "Writing", leave=False, disable=None)):
            data = panne.datasets.example2(arguments.rows, 10, seed).data
            data.to_parquet(file, use_dictionary=False)
        workers = client.run(os.getpid)
        start = time.perf_counter()
        model = panne.fit("y ~ s(.)", dd.read_parquet(files))
        seconds = time.perf_counter() - start
        new = panne.datasets.example2(10**5, 10, arguments.partitions)
        size = sum(file.stat().st_size for file in files)
        row = {
            "Rows": f"{model.nobs:,}",
            "Parquet, GB": size / 1e9,
            "Times the workers' limits": size / (2 * limit),
            "Seconds": seconds,
            "Largest worker, MB": max(client.run(peak_memory).values()) / 1e6,
            "Workers restarted": str(workers != client.run(os.getpid)),
            "Kept": ", ".join(model.selected),
            "MSE": float(np.mean((model.predict(new.data) - new.truth) ** 2)),
        }
    print_table("Example 2 on a cluster", [row], 3)


if __name__ == "__main__":
    main()
