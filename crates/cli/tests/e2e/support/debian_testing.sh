# shellcheck shell=sh disable=SC2154
# After apt.sh, with a package and its program's name as arguments. Unpacks the package from Debian's next
# release into ./root, with its own libraries, and writes a script of the program's name that runs it.
mkdir apt/none root
echo 'deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian forky main' \
    > apt/sources.list
cat >> apt/apt.conf <<CONF
Dir::Etc::SourceList "$here/apt/sources.list";
Dir::Etc::SourceParts "$here/apt/none";
CONF
apt update
apt install -y --download-only --no-install-recommends "$1"
for deb in apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x -C root --no-same-owner --exclude ./usr/share --exclude gconv
done
rm -r apt

cat > "$2" <<'SCRIPT'
#!/bin/sh
usr=${0%/*}/root/usr
exec "$usr"/lib/*-linux-gnu/ld-linux*.so.* --library-path "$usr/lib/$(uname -m)-linux-gnu" "$usr"/*bin/"${0##*/}" "$@"
SCRIPT
chmod +x "$2"
