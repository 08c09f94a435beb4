#!/usr/bin/env bash
# Downloads one part of the test bed into the new directory DEST. Run as root by tests/cluster.
#   fetch.sh root SUITE DEST     a Debian root file system with Slurm
#   fetch.sh vm SUITE DEST       the same as a disk image, with a kernel and systemd
#   fetch.sh qemu SUITE DEST     qemu and its libraries, unpacked
#   fetch.sh rpm SUITE DEST      rpm and its libraries, as a layer below that root
#   fetch.sh debs SUITE DEST     the nsys of that Debian suite
#   fetch.sh conda VERSION DEST  the nsys inside conda-forge's nsight-compute
#   fetch.sh tools all DEST      a conda environment with Julia, Python and Apptainer
#   fetch.sh torch cpu DEST      a conda environment with PyTorch and the nvtx module
#   fetch.sh cuda VERSION DEST   the real libcuda, and the real cuBLAS of that CUDA release
# Raise the revision when a recipe changes what it makes.
# Revision: 1
set -euo pipefail
kind=$1 which=$2 dest=$3

# Other downloads may be running, and apt does not wait for its own lock.
install_on_host() {
    DEBIAN_FRONTEND=noninteractive flock "$(dirname "$dest")/apt.lock" \
        sh -c 'apt-get update && apt-get install -y --no-remove "$@"' - "$@" && return
    echo "apt cannot install $* without removing a package, or at all. Install it yourself." >&2
    exit 1
}

bootstrap() {
    if ! command -v mmdebstrap >/dev/null || [ ! -d /usr/share/doc/debian-archive-keyring ]; then
        install_on_host mmdebstrap debian-archive-keyring
    fi
    # mmdebstrap does not inherit the host's proxy and validity settings.
    local options=() line
    while read -r line; do options+=("--aptopt=$line"); done \
        < <(apt-config dump | grep -E '^Acquire::(Check-|https?::Proxy)' || true)
    mmdebstrap --mode=root --dpkgopt=force-unsafe-io --aptopt='Acquire::Retries "3"' "${options[@]}" "$@"
}

conda() {
    if ! command -v micromamba >/dev/null; then
        echo "Newer releases of nsys, Julia and the CUDA libraries come from conda-forge: put micromamba on PATH" >&2
        exit 1
    fi
    micromamba create --yes --quiet --no-rc --root-prefix "$work/mamba" -c conda-forge "$@"
}

work=$(mktemp -d "$dest.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
packages=(slurmd slurmctld slurm-client munge python3 python3-venv sqlite3 procps util-linux
    hyperfine iproute2 libssh-4 libpfm4 libdw1 mpich libmpich-dev gcc libc6-dev strace)
case $kind in
root)
    bootstrap --variant=minbase --include="${packages[*]}" "$which" "$work/out"
    ;;
vm)
    packages+=(linux-image-amd64 systemd-sysv dbus udev kmod e2fsprogs)
    # shellcheck disable=SC2016 # mmdebstrap supplies $1
    bootstrap --variant=minbase --components=main,contrib --include="${packages[*]}" "$which" "$work/root" \
        --customize-hook='chroot "$1" sh -ec "cd /tmp; apt-get download nvidia-persistenced
            dpkg --fsys-tarfile *.deb | tar -xC / --keep-directory-symlink; rm *.deb; useradd --system nvpd
            systemctl disable slurmd slurmctld munge; systemctl mask getty.target"'
    mkdir "$work/out" "$work/root/etc/systemd/system/multi-user.target.wants" -p
    printf '%s\n' '[Service]' 'StandardOutput=tty' 'TTYPath=/dev/ttyS0' 'ExecStopPost=systemctl poweroff -ff' \
        'ExecStartPre=mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 staged /mnt' \
        'ExecStart=xargs -0 -a /mnt/.guest/arguments env' >"$work/root/etc/systemd/system/cluster.service"
    ln -s ../cluster.service "$work/root/etc/systemd/system/multi-user.target.wants"
    cp -L "$work"/root/{vmlinuz,initrd.img} "$work/out"
    command -v mke2fs >/dev/null || install_on_host e2fsprogs
    mke2fs -q -t ext4 -d "$work/root" "$work/out/disk" 6G
    ;;
qemu)
    bootstrap --variant=extract --include=qemu-system-x86 "$which" "$work/out"
    ;;
rpm)
    bootstrap --variant=extract --include=rpm "$which" "$work/out"
    ;;
debs)
    # Unpacked, not installed: the packages depend on the GPU driver.
    # shellcheck disable=SC2016 # mmdebstrap supplies $1
    bootstrap --variant=apt --components=main,non-free "$which" "$work/apt" \
        --customize-hook='chroot "$1" sh -c "cd /opt && apt-get download nsight-systems nsight-systems-target"'
    for deb in "$work"/apt/opt/*.deb; do dpkg -x "$deb" "$work/tree"; done
    mkdir -p "$work/out/bin"
    # nsys finds its importer only if the two directories stand side by side.
    mv "$work"/tree/usr/lib/{x86_64-linux-gnu/nsight-systems/target,nsight-systems/host}-linux-x64 "$work/out"
    ln -sf /usr/lib/x86_64-linux-gnu/libssh.so.4 "$work/out/host-linux-x64/libssh.so"
    # `nsys stats` looks for its Python modules on the host's side.
    cp -rf "$work/out/target-linux-x64/python" "$work/out/host-linux-x64"
    ln -s ../target-linux-x64/nsys "$work/out/bin/nsys"
    ;;
conda)
    conda --prefix "$work/env" --no-deps "nsight-compute=$which"
    mv "$work"/env/nsight-compute-*/host "$work/out"
    mkdir "$work/out/bin"
    ln -s ../target-linux-x64/nsys "$work/out/bin/nsys"
    ;;
cuda)
    conda --prefix "$work/env" --no-deps cuda-compat-impl=595 "libcublas=$which"
    mkdir "$work/out"
    find "$work/env" \( -name 'libcuda.so*' -o -name 'libcublas*.so*' \) -not -path "$work/env/lib/*" -exec mv -t "$work/out" {} +
    ;;
torch)
    # nsys 2023.4 cannot sample a Python later than 3.11. The last four are for `nsys recipe`.
    conda --prefix "$work/out" --relocate-prefix /opt/torch python=3.11 "pytorch=*=${which}_generic*" nvtx \
        numpy pandas psutil pyarrow
    ;;
tools)
    conda --prefix "$work/out" --relocate-prefix /opt/conda julia=1.12 python apptainer
    # From glibc 2.41 on, Julia cannot load a library that asks for an executable stack.
    conda --prefix "$work/patchelf" 'patchelf>=0.18'
    "$work/patchelf/bin/patchelf" --clear-execstack "$(realpath "$work/out/lib/libopenlibm.so")"
    ;;
esac
mv "$work/out" "$dest"
