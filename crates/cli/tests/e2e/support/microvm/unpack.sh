# shellcheck shell=sh disable=SC2154
# After apt.sh, with KERNEL_PACKAGE=VERSION as its argument. Fills the working directory with a guest
# kernel and, unless one is installed, with QEMU.
# `libexec` marks the folder as an installation, so that QEMU's sandbox shows all of it.
mkdir bin libexec
apt update
apt download "$1"
mv ./*.deb kernel.deb
dpkg -x kernel.deb kernel

if ! qemu=$(command -v qemu-system-x86_64); then
    # Those that it needs and this machine lacks, too.
    packages=$(apt-get -s -c "$here/apt/apt.conf" -o Dir::State::status=/var/lib/dpkg/status install --no-install-recommends qemu-system-x86 | awk '/^Inst/ { print $2 }')
    # shellcheck disable=SC2086
    (cd apt && apt download $packages && for package in *.deb; do dpkg -x "$package" "$here/root"; done)
    libraries=$here/root/usr/lib/x86_64-linux-gnu
    qemu="env LD_LIBRARY_PATH=$libraries:$here/root/lib/x86_64-linux-gnu QEMU_MODULE_DIR=$libraries/qemu"
    qemu="$qemu $here/root/usr/bin/qemu-system-x86_64 -L $here/root/usr/share/qemu -L $here/root/usr/share/seabios"
fi
rm -r apt

launcher() { printf '#!/bin/sh\nexec %s "$@" %s\n' "$qemu" "$2" > "bin/$1" && chmod +x "bin/$1"; }
launcher qemu ''
launcher qemu-that-never-starts '-S -device virtio-net-device'
launcher qemu-without-init '-append "console=ttyS0 quiet panic=-1 reboot=t tsc_early_khz=2000000 no_timer_check rdinit=/missing"'
