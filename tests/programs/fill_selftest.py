"""Usage: fill_selftest.py FOLDER EXPORT

Gives each step of a kept selftest the rows that a GPU would have left, in copies of a real `nsys export --lazy=false`.
"""

import json
import pathlib
import shutil
import sqlite3
import sys

folder, export = pathlib.Path(sys.argv[1]), sys.argv[2]


def insert(db: sqlite3.Connection, table: str, count: int, **row: object) -> None:
    """The other columns that need a value get 1."""
    needed = {column[1]: 1 for column in db.execute(f"PRAGMA table_info({table})") if column[3]}
    row = needed | row
    db.executemany(f"INSERT INTO {table} ({','.join(row)}) VALUES ({','.join('?' * len(row))})", [list(row.values())] * count)


def kernels(db: sqlite3.Connection, name: str, count: int) -> None:
    name_id = db.execute("INSERT INTO StringIds (value) VALUES (?)", [name]).lastrowid
    insert(db, "CUPTI_ACTIVITY_KIND_KERNEL", count, demangledName=name_id, shortName=name_id)


for step in ["whole", "cublas", "window", "cancel", "metrics"]:
    with sqlite3.connect(shutil.copy(export, folder / step / "rank0000.sqlite")) as db:
        kernels(db, "selftest_counted", 100)
        kernels(db, "selftest_outside", 0)
        if step == "whole":
            insert(db, "CUPTI_ACTIVITY_KIND_MEMCPY", 1, copyKind=1, bytes=4 << 20)
            insert(db, "CUPTI_ACTIVITY_KIND_MEMCPY", 1, copyKind=2, bytes=1 << 20)
        if step == "cublas":
            kernels(db, "ampere_sgemm_32x32_sliced1x4_nn", 5)
            insert(db, "NVTX_EVENTS", 1, eventType=75, text="cuBLAS", domainId=9, globalTid=1)
            for name in ["cublasCreate_v2", "cublasLtSSSMatmulAlgoGetHeuristic", "cublasLtSSSMatmul"]:
                insert(db, "NVTX_EVENTS", 5, eventType=59, end=2, text=name, domainId=9, globalTid=1)
        if step == "metrics":
            insert(db, "GPU_METRICS", 1000)

path = folder / "metrics" / "rank0000.json"
manifest = json.loads(path.read_text())
manifest["granted"]["gpu_metrics"] = ["0000:53:00.0"]
path.write_text(json.dumps(manifest))
