#!/bin/sh
# The GPU kit of slurm-nsys: this script, and after it a tar archive. See --help.
set -eu
# The folder must let programs run, and every user must be able to reach it.
for base in /var/tmp /tmp /opt /dev/shm; do
    kit=$(mktemp -d "$base/slurm-nsys-kit.XXXXXX" 2>/dev/null) || continue
    trap 'rm -rf "$kit"' EXIT
    chmod 755 "$kit"
    if tail -n +@LINE@ "$0" | tar -xzp --no-same-owner -C "$kit" && [ -x "$kit/gpu-kit" ]; then
        # The kit ends by itself on these, once it has packed its results.
        "$kit/gpu-kit" "$@" &
        trap 'kill $!; wait $!' HUP INT TERM
        wait $!
        exit
    fi
    rm -rf "$kit"
done
echo "gpu-kit: cannot unpack into /var/tmp, /tmp, /opt or /dev/shm. One of them needs 100 MiB, and must allow programs." >&2
exit 1
