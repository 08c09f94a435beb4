#!/bin/bash
# Runs inside tests/cluster. Writes the installed product and a minimal Slurm to stdout, as a tar archive.
# The helper is left out, so that nothing in the kit can change a GPU's settings.
set -euo pipefail
cd "$(mktemp -d)"
mkdir -p slurm/{bin,lib,plugins,copyright}
cp -r --parents /usr/bin/slurm-nsys /usr/lib/slurm-nsys /usr/libexec/slurm-nsys .
rm usr/libexec/slurm-nsys/helper

plugins=/usr/lib/x86_64-linux-gnu/slurm-wlm
files=(/usr/sbin/{munged,slurmctld,slurmd,slurmstepd} /usr/bin/{srun,scancel,sinfo,squeue})
cp -L "${files[@]}" slurm/bin
for plugin in {auth,cred}_munge gpu_generic gres_gpu hash_k12 mpi_pmi2 prep_script priority_basic proctrack_pgid \
    sched_builtin select_cons_tres select_linear tls_none topology_default; do
    files+=("$plugins/$plugin.so")
    cp -L "$plugins/$plugin.so" slurm/plugins
done
# glibc is the machine's own.
mapfile -t libraries < <(ldd "${files[@]}" | grep -oP '=> \K/\S+' | grep -vE '/lib(c|m|resolv)\.so' | sort -u)
cp -L "${libraries[@]}" slurm/lib
for package in $(realpath "${files[@]}" "${libraries[@]}" | xargs dpkg -S | cut -d: -f1 | sort -u); do
    cp -L "/usr/share/doc/$package/copyright" "slurm/copyright/$(dpkg-query -Wf '${Package}_${Version}' "$package")"
done
tar -c .
