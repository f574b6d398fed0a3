#!/bin/sh
# Fills the working directory with Debian's build of Hurl, which ./hurl then runs. No stable release
# has it yet, so it comes with its own libraries. This installs nothing and needs no root.
set -eu
umask 022

mkdir -p apt/lists/partial apt/archives/partial apt/none root
: > apt/status
echo 'deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian forky main' \
    > apt/sources.list
cat > apt/apt.conf <<CONF
Dir::State "$PWD/apt";
Dir::State::status "$PWD/apt/status";
Dir::Cache "$PWD/apt";
Dir::Etc::SourceList "$PWD/apt/sources.list";
Dir::Etc::SourceParts "$PWD/apt/none";
APT::Sandbox::User "root";
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear DPkg;
CONF
apt-get -qq -c apt/apt.conf update
apt-get -qq -c apt/apt.conf install -y --download-only --no-install-recommends hurl
for deb in apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x -C root --no-same-owner --exclude ./usr/share --exclude gconv
done
rm -r apt

cat > hurl <<'SCRIPT'
#!/bin/sh
usr=${0%/*}/root/usr
set -- "$usr"/lib/*-linux-gnu/ld-linux*.so.* --library-path "$usr/lib/$(uname -m)-linux-gnu" "$usr/bin/hurl" "$@"
exec "$@"
SCRIPT
chmod +x hurl
