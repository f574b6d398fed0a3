# shellcheck shell=sh disable=SC2154
# After apt.sh. Unpacks Debian's C compiler for arm64, and writes scripts in ./bin that run it.
apt update
packages=$(apt-get -s -c "$here/apt/apt.conf" install --no-install-recommends gcc-aarch64-linux-gnu libc6-dev-arm64-cross |
    awk '/^Inst/ && $2 != "libc6" { print $2 }')
# shellcheck disable=SC2086
(cd apt && apt download $packages && for package in *.deb; do dpkg -x "$package" "$here/root"; done)
rm -r apt

mkdir bin
libraries=$here/root/usr/lib/$(uname -m)-linux-gnu
for program in ar "gcc --sysroot=$here/root"; do
    script=bin/aarch64-linux-gnu-${program%% *}
    printf '#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s "$@"\n' "$libraries" "$here/root/usr/bin/aarch64-linux-gnu-$program" > "$script"
    chmod +x "$script"
done
