#!/usr/bin/env bash
# Runs inside the cluster as user1. Reads straggler.c from stdin, and writes a tar of the results to stdout.
set -euo pipefail
exec 3>&1 >&2
mpicc -I/opt/nsys/target-linux-x64/nvtx/include -o straggler -x c - -ldl
# The program takes the rank that is slow, and the milliseconds that it loses in each iteration.
printf '#!/bin/sh\nexec ./straggler allreduce 1 20 60 "$@"\n' >train
chmod +x train

show() {
    printf '\n%s$ %s\n' "$USER" "$*"
    timeout -k 5 300 "$@" </dev/null
}
profile=(srun -N2 -n4 --mpi=pmi2 --nsys=mpi --nsys-sample=none)

printf '\n# Rank 2 is planted to lose 60 ms in each iteration.'
show "${profile[@]}" ./train 2 60
show slurm-nsys summary --top 3 --html summary.html
printf '\n# The same job, mended.'
show "${profile[@]}" ./train 2 0
show slurm-nsys list
show slurm-nsys diff 1 2 --html diff.html
show slurm-nsys timeline 1 -o straggler.pftrace
tar -c nsys-* ./*.html straggler.pftrace >&3
