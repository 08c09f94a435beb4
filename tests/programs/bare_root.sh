#!/bin/bash
# bare_root.sh COMMAND...
# Runs COMMAND as root in ./bare, a machine with little more than glibc, a shell and tar. It has no Slurm,
# systemd, cgroups, Python or network, and even its loopback interface is down. The driver's libraries
# and the nsys of Nsight Compute are where a GPU image has them, and that nsys has no importer.
# WITHOUT names a file of glibc to leave out. With IMPORTER=broken, the importer is there but lacks a library.
set -euo pipefail
[ "${IS_UNSHARED:-}" ] || IS_UNSHARED=1 exec unshare --mount --net "$0" "$@"

nsys=opt/nvidia/nsight-compute/2025.3.1/host/target-linux-x64 driver=usr/local/nvidia/lib64
mkdir -p bare && cd bare
mkdir -p usr/{bin,lib,lib64} etc proc sys dev/shm run/gpu-double var/tmp tmp work "$nsys" "$driver" cuda
ln -sf usr/{bin,lib,lib64} .
chmod 1777 tmp var/tmp dev/shm
programs=(/usr/bin/{sh,cat,chmod,gzip,ls,mktemp,rm,tail,tar,timeout,true})
cp -L "${programs[@]}" usr/bin
mapfile -t libraries < <(ldd "${programs[@]}" | grep -oP '/lib\S+(?= \()' | sort -u)
cp -L --parents "${libraries[@]}" /lib/x86_64-linux-gnu/lib{dl.so.2,m.so.6,pthread.so.0,resolv.so.2,rt.so.1,util.so.1,gcc_s.so.1} usr
[ -z "${WITHOUT:-}" ] || rm "usr/lib/x86_64-linux-gnu/$WITHOUT"
grep -E '^(root|nobody):' /etc/passwd >etc/passwd
grep -E '^(root|nogroup):' /etc/group >etc/group
cp -a /dev/{null,zero,random,urandom,fd} dev
cp -a /dev/null dev/nvidia3
cp -L /usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1 "$driver"
ln -sf /cuda/libcuda.so.1 "$driver"
cp /opt/packages/*.run work/kit.run

mount -t proc proc proc
mount --bind -o ro /proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount --bind /nodes/n1/gpu run/gpu-double
mount --bind /nodes/n1/gpu/driver proc/driver
[ "${IMPORTER:-}" != broken ] || mount --bind /opt/nsys "${nsys%/*}"
mount --bind /opt/nsys/target-linux-x64 "$nsys"
mount --bind /opt/cuda cuda
exec env -i PATH=/usr/bin A_TOKEN=not-for-reports /usr/sbin/chroot . sh -c 'cd /work && exec "$@"' - "$@"
