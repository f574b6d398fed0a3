# shellcheck shell=sh
# After apt.sh, with a prefix that has Python as its argument. Fills the working directory with the trees
# that become the test images, and with a registry to serve them.
python=$1
apt update
apt install -y --download-only --no-install-recommends \
    apt base-files bash coreutils curl dash diffutils findutils grep gzip libc-bin mawk perl-base sed
(cd apt && apt download busybox-static docker-registry gosu)

# base: a small Debian, with a record of its packages so that apt can add more.
dpkg=base/var/lib/dpkg
mkdir -p base/usr/bin base/usr/sbin base/usr/lib base/usr/lib64 $dpkg/info $dpkg/updates
ln -s usr/bin usr/sbin usr/lib usr/lib64 base
echo 1 > $dpkg/info/format
for deb in apt/archives/*.deb; do
    name=$(dpkg-deb -f "$deb" Package)
    [ "$(dpkg-deb -f "$deb" Multi-Arch)" != same ] || name=$name:$(dpkg-deb -f "$deb" Architecture)
    dpkg-deb --fsys-tarfile "$deb" | tar -xv -C base --no-same-owner --keep-directory-symlink \
        --exclude ./usr/share/doc --exclude ./usr/share/locale --exclude ./usr/share/man --exclude gconv |
        sed 's|^\./$|./.|; s|^\.||; s|/$||' > "$dpkg/info/$name.list"
    { dpkg-deb -f "$deb"; printf 'Status: install ok installed\n\n'; } >> $dpkg/status
done
ln -s mawk base/usr/bin/awk
mkdir -p base/etc/ssl/certs base/home/python-user/work
chmod 1777 base/tmp
cp /etc/ssl/certs/ca-certificates.crt base/etc/ssl/certs
cat > base/etc/passwd <<USERS
root:x:0:0::/root:/bin/sh
_apt:x:42:65534::/nonexistent:/bin/false
python-user:x:1000:1000::/home/python-user:/bin/sh
USERS
printf '%s\n' root:x:0: staff:x:50: python-user:x:1000: nogroup:x:65534: > base/etc/group

# python: moved to /usr/local, where images usually have it.
mkdir -p python/usr/local/bin
tar -c -C "$python" --exclude '*.a' --exclude 'libpython*' --exclude 'libicu*' --exclude '*tcl*' \
    --exclude 'libtk*' --exclude '_test*' --exclude terminfo lib | tar -x -C python/usr/local
cp -P "$python"/bin/python* python/usr/local/bin
printf '#!/bin/sh\nexec python3 -m pip "$@"\n' > python/usr/local/bin/pip
chmod 755 python/usr/local/bin/pip

# database: an entry script that does what those of the official images do.
mkdir -p database/usr/local/bin database/var/lib/data
dpkg-deb -x apt/gosu_*.deb database
cat > database/usr/local/bin/docker-entrypoint.sh <<'SCRIPT'
#!/usr/bin/env bash
set -Eeo pipefail
if [ "$(id -u)" = '0' ]; then
    find /var/lib/data \! -user python-user -exec chown python-user '{}' +
    exec gosu python-user "$BASH_SOURCE" "$@"
fi
[ -O /var/lib/data ] && [ -z "$PGHOST" ]
chown -R python-user:staff /var/lib/data
echo "$(id -un) $GREETING" >> /var/lib/data/starts
exec gosu python-user "$@"
SCRIPT
chmod 755 database/usr/local/bin/docker-entrypoint.sh

# no-libc: one static program.
mkdir -p no-libc/bin
dpkg-deb -x apt/busybox-static_*.deb apt/busybox
find apt/busybox -type f -path '*bin/busybox' -exec cp {} no-libc/bin/cat \;

dpkg-deb --fsys-tarfile apt/docker-registry_*.deb | tar -x --no-same-owner --strip-components 3 ./usr/bin/docker-registry
