#!/usr/bin/env bash
# Runs inside the cluster as user1. Reads ranges.c from stdin, and writes a tar of the reports to stdout.
set -euo pipefail
exec 3>&1 >&2
gcc -O1 -I/opt/nsys/target-linux-x64/nvtx/include -o ranges -x c - -ldl

printf '\n%s$ srun -N2 --nsys ./ranges 10\n' "$USER"
timeout -k 5 300 srun -N2 --nsys ./ranges 10 </dev/null

for report in nsys-*/*.nsys-rep; do
    printf '\n%s:\n' "$report"
    timeout -k 5 120 nsys export --quiet=true --type=sqlite --lazy=false --force-overwrite=true -o /tmp/db "$report"
    sqlite3 -column -header /tmp/db "
        select 'NVTX range' as kind, text as name, count(*) as count, round(sum(end - start) / 1e6, 1) as 'total ms'
        from NVTX_EVENTS where end is not null group by text
        union all
        select 'OS call', value, count(*), round(sum(end - start) / 1e6, 1)
        from OSRT_API join StringIds on id = nameId where value = 'usleep' group by value
        union all
        select 'CPU sample', '', count(*), '' from COMPOSITE_EVENTS having count(*) > 0"
done
tar -c nsys-* >&3
