"""Usage: fill_export.py EXPORT RANK EVENTS [shuffled]

Adds the events of a GPU program to a real `nsys export --lazy=false`, and prints how long its GPU was busy, in ns.
Half as many again go to the kernels of rank 5. With `shuffled`, kernels are stored stream by stream.
"""
import random
import sqlite3
import sys

path, rank, events = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
db = sqlite3.connect(path)
db.execute("PRAGMA journal_mode = OFF")
dice = random.Random(rank)
PID, OTHER_PID = 1 << 48 | 4000 << 24, 1 << 48 | 4001 << 24


def strings(*values: str) -> list[int]:
    return [db.execute("INSERT INTO StringIds (value) VALUES (?)", [value]).lastrowid for value in values]


def insert(table: str, columns: str, rows: list[tuple]) -> None:
    """The other columns that need a value get 1."""
    given = columns.split()
    rest = [row[1] for row in db.execute(f"PRAGMA table_info({table})") if row[3] and row[1] not in given]
    values = ",".join(["?"] * len(given) + ["1"] * len(rest))
    db.executemany(f"INSERT INTO {table} ({','.join(given + rest)}) VALUES ({values})", rows)


kernels = strings("ampere_sgemm_128x64_nn", "void reduce<float, 256>(float const*, float*, int)",
                  "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<(unsigned long)4096>)",
                  *(f"void stencil<double, {size}>(Grid<double>, Grid<double>)" for size in range(30)))
calls = strings("cudaLaunchKernel_v7000", "cudaMemcpyAsync_v3020", "cuMemAlloc_v2", "cudaLaunchKernelExC_v11060")
os_calls = strings("poll", "ioctl")
[registered] = strings("registered")
kernel, copy, memset, api, nvtx, osrt, now, busy = [], [], [], [], [], [], 1000, 0
for _ in range(events // 10):
    # Kernels on two streams overlap, and a copy lies within the first. The memset stands alone.
    length = dice.randrange(4000, 40_000) * (3 if rank == 5 else 2) // 2
    for stream, start, end in [(7, 0, length), (8, length // 2, length + 500), (7, length + 500, length + 900)]:
        name = kernels[min(int(dice.expovariate(0.4)), len(kernels) - 1)]
        kernel.append((now + start, now + end, 0, stream, name, kernels[0], dice.choice([1, 64]), PID))
    copy.append((now + 10, now + 10 + length // 4, 0, dice.randrange(1 << 20), dice.choice([1, 1, 2, 8, 10, 11]), PID))
    memset.append((now + length + 1000, now + length + 1200, 1, 4096, PID))
    busy += length + 900 + 200
    api += [(now - lead, now - lead + dice.randrange(1, 300), dice.choice(calls), PID) for lead in (900, 500)]
    nvtx.append((now, now + length, dice.choice([59, 60]), dice.choice(["forward", "backward"]), None, 0, PID))
    nvtx.append((now, now + 99, 59, *dice.choice([("plain", None), (None, registered)]), 9, dice.choice([PID, OTHER_PID])))
    osrt.append((now, now + dice.randrange(1000, 9000), dice.choice([27, 27, 27, 31]), dice.choice(os_calls), PID))
    now += length + dice.randrange(2200, 20_000)
# A domain of one process only, a range that is never closed, and a mark.
nvtx += [(0, None, 75, "NCCL", None, 9, PID), (500, None, 59, "open", None, 0, PID), (9, None, 34, "mark", None, 0, PID)]
if sys.argv[4:]:
    kernel.sort(key=lambda row: row[3])

insert("CUPTI_ACTIVITY_KIND_KERNEL", "start end deviceId streamId demangledName shortName gridX globalPid", kernel)
insert("CUPTI_ACTIVITY_KIND_MEMCPY", "start end deviceId bytes copyKind globalPid", copy)
insert("CUPTI_ACTIVITY_KIND_MEMSET", "start end deviceId bytes globalPid", memset)
insert("CUPTI_ACTIVITY_KIND_RUNTIME", "start end nameId globalTid", api)
insert("NVTX_EVENTS", "start end eventType text textId domainId globalTid", nvtx)
insert("OSRT_API", "start end eventClass nameId globalTid", osrt)
db.execute("UPDATE ANALYSIS_DETAILS SET duration = ?", [now])
db.commit()
print(busy)
