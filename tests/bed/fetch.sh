#!/usr/bin/env bash
# Downloads one part of the test bed into the new directory DEST. Run as root by tests/cluster.
#   fetch.sh root SUITE DEST     a Debian root file system with Slurm
#   fetch.sh vm SUITE DEST       the same as a disk image, with a kernel and systemd
#   fetch.sh qemu SUITE DEST     qemu and its libraries, unpacked
#   fetch.sh arm-vm SUITE DEST   the disk image for arm64
#   fetch.sh arm-qemu SUITE DEST the qemu that boots it
#   fetch.sh arm-debs SUITE DEST the nsys for arm64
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

# Packs $work/root into a disk that starts the cluster, with its output on the given terminal.
make_disk() {
    mkdir "$work/out" "$work/root/etc/systemd/system/multi-user.target.wants" -p
    printf '%s\n' '[Service]' 'StandardOutput=tty' "TTYPath=/dev/$1" 'ExecStopPost=systemctl poweroff -ff' \
        'ExecStartPre=mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 staged /mnt' \
        'ExecStart=xargs -0 -a /mnt/.guest/arguments env' >"$work/root/etc/systemd/system/cluster.service"
    ln -s ../cluster.service "$work/root/etc/systemd/system/multi-user.target.wants"
    command -v mke2fs >/dev/null || install_on_host e2fsprogs
    mke2fs -q -t ext4 -d "$work/root" "$work/out/disk" 6G
}

# Unpacks the debs in $work/apt/opt as NVIDIA lays nsys out.
lay_out_nsys() {
    local triplet=$1 target=$2 host=$3 deb
    for deb in "$work"/apt/opt/*.deb; do dpkg -x "$deb" "$work/tree"; done
    mkdir -p "$work/out/bin"
    # nsys finds its importer only if the two directories stand side by side.
    mv "$work"/tree/usr/lib/{"$triplet/nsight-systems/$target","nsight-systems/$host"} "$work/out"
    ln -sf "/usr/lib/$triplet/libssh.so.4" "$work/out/$host/libssh.so"
    # `nsys stats` looks for its Python modules on the host's side.
    cp -rf "$work/out/$target/python" "$work/out/$host"
    ln -s "../$target/nsys" "$work/out/bin/nsys"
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
    make_disk ttyS0
    cp -L "$work"/root/{vmlinuz,initrd.img} "$work/out"
    ;;
arm-vm)
    # The host cannot run the packages' scripts, so they are only unpacked, and their links are made
    # here. At boot, systemd adds their accounts and runs ldconfig.
    packages+=('?essential' linux-image-arm64 systemd-sysv dbus udev kmod mount mawk busybox-static)
    bootstrap --variant=extract --architectures=arm64 --include="$(IFS=,; echo "${packages[*]}")" "$which" "$work/root"
    { command -v depmod && command -v cpio; } >/dev/null || install_on_host kmod cpio
    cd "$work/root"
    for file in passwd group; do cp "usr/share/base-passwd/$file.master" "etc/$file"; done
    ln -s mawk usr/bin/awk
    ln -s gcc usr/bin/cc
    for daemon in slurmctld slurmd slurmstepd; do ln -s "$daemon-wlm" "usr/sbin/$daemon"; done
    for unit in getty.target systemd-{hwdb,journal-catalog}-update.service; do ln -s /dev/null "etc/systemd/system/$unit"; done
    touch etc/machine-id
    mkdir -p mnt opt usr/local/bin
    kernel=$(ls usr/lib/modules)
    depmod -b . "$kernel"
    make_disk ttyAMA0
    cp "boot/vmlinuz-$kernel" "$work/out/vmlinuz"
    # The kernel needs modules to mount the disk.
    mapfile -t modules < <(modprobe -d . -S "$kernel" --show-depends -a virtio_pci virtio_blk crc32c_generic ext4 |
        grep -o 'lib/modules/[^ ]*' | awk '!seen[$0]++')
    mkdir -p "$work"/initrd/{dev,disk}
    cp --parents usr/bin/busybox "${modules[@]}" "$work/initrd"
    cd "$work/initrd"
    printf '%s\n' '#!/usr/bin/busybox sh' "for module in ${modules[*]}; do busybox insmod \$module; done" \
        'busybox mount -t devtmpfs dev /dev' 'busybox mount -t ext4 /dev/vda /disk' \
        'exec busybox switch_root /disk /sbin/init' >init
    chmod +x init
    find . | cpio --quiet -o -H newc >"$work/out/initrd.img"
    ;;
arm-qemu)
    bootstrap --variant=extract --include=qemu-system-arm "$which" "$work/out"
    ;;
arm-debs)
    # shellcheck disable=SC2016 # mmdebstrap supplies $1
    bootstrap --variant=apt --architectures=amd64,arm64 --components=main,non-free "$which" "$work/apt" \
        --customize-hook='chroot "$1" sh -c "cd /opt && apt-get download nsight-systems:arm64 nsight-systems-target:arm64"'
    lay_out_nsys aarch64-linux-gnu target-linux-sbsa-armv8 host-linux-armv8
    # Debian has removed NVIDIA's search path from these, so that no traced program could start.
    command -v patchelf >/dev/null || install_on_host patchelf
    # shellcheck disable=SC2016 # the dynamic loader supplies $ORIGIN
    patchelf --force-rpath --set-rpath '$ORIGIN' "$work"/out/target-linux-sbsa-armv8/libToolsInjection{,Proxy}64.so
    # The tests' programs find NVTX's headers here.
    mkdir "$work/out/target-linux-x64"
    ln -s ../target-linux-sbsa-armv8/nvtx "$work/out/target-linux-x64"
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
    lay_out_nsys x86_64-linux-gnu target-linux-x64 host-linux-x64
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
