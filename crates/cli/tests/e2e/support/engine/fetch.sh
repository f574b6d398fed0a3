# shellcheck shell=sh disable=SC2154
# After apt.sh. Fills the working directory with the engines (root/), bindfs, and the files of a small Debian (base.tar).
apt update

# Those that the engines need and this machine lacks, too.
packages=$(apt-get -s -c "$here/apt/apt.conf" -o Dir::State::status=/var/lib/dpkg/status install --reinstall \
    --no-install-recommends bindfs busybox-static containerd docker.io podman runc runsc uidmap | awk '/^Inst/ { print $2 }')
# unpack FOLDER: unpacks the downloaded packages there, with /usr merged, and removes them.
unpack() {
    for folder in bin sbin lib lib64; do mkdir -p "$1/usr/$folder" && ln -s "usr/$folder" "$1/$folder"; done
    for package in apt/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$1"
        rm "$package"
    done
}
# shellcheck disable=SC2086
(cd apt/archives && apt download $packages)
unpack root
printf '#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s "$@"\n' "$here/root/usr/lib/$(uname -m)-linux-gnu" "$here/root/usr/bin/bindfs" > bindfs
chmod +x bindfs

apt install -y --download-only --no-install-recommends bash coreutils curl dash diffutils findutils git grep hostname \
    libc-bin mawk python3 sed util-linux
unpack base
rm -r apt base/usr/share/doc base/usr/share/locale base/usr/share/man
mkdir -p base/etc/ssl/certs base/root
install -d -m 1777 base/tmp
# It has no `nobody`, so sandtest must supply the account that Postgres runs as.
echo root:x:0:0::/root:/bin/sh > base/etc/passwd
echo root:x:0: > base/etc/group
cp /etc/ssl/certs/ca-certificates.crt base/etc/ssl/certs
tar -c --owner 0 --group 0 -C base -f base.tar .
rm -r base
