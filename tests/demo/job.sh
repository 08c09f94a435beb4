#!/usr/bin/env bash
# Runs inside the cluster as user1. Reads ranges.c from stdin, and writes a tar of the reports to stdout.
set -euo pipefail
exec 3>&1 >&2
gcc -O1 -I/opt/nsys/target-linux-x64/nvtx/include -o ranges -x c - -ldl

printf '\n%s$ srun -N2 --nsys=osrt ./ranges 10\n' "$USER"
timeout -k 5 300 srun -N2 --nsys=osrt ./ranges 10 </dev/null

printf '\n%s$ slurm-nsys summary %s --top 3 --html summary.html\n' "$USER" nsys-*
slurm-nsys summary nsys-* --top 3 --html summary.html
tar -c nsys-* summary.html >&3
