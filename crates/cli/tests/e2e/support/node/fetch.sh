#!/bin/sh
# Fills the working directory with a container runtime (debian/) and three small images (*.tar).
# It takes packages from this machine's apt sources and installs nothing.
set -eu
umask 022
here=$PWD

# An apt of our own, which runs none of the machine's hooks.
mkdir -p apt/lists/partial apt/archives/partial
cat > apt/apt.conf <<CONF
Dir::State::lists "$here/apt/lists";
Dir::Cache "$here/apt";
APT::Sandbox::User "root";
Debug::NoLocking "true";
#clear APT::Update;
#clear DPkg;
CONF
apt() { apt-get -qq -c "$here/apt/apt.conf" "$@"; }
apt update
apt install -y --download-only --no-install-recommends --reinstall \
    busybox-static containerd containernetworking-plugins iproute2 runc
for deb in apt/archives/*.deb; do dpkg-deb -x "$deb" debian; done
busybox=$(find debian -type f -path '*bin/busybox')

# image NAME COMMAND_AS_JSON: packs the folder NAME as localhost/NAME:1, for `ctr images import`.
image() {
    tar -c -C "$1" -f layer.tar .
    printf '{"os": "linux", "architecture": "%s", "config": {"Cmd": %s, "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}' \
        "$(dpkg --print-architecture)" "$2" "$(sha256sum layer.tar | cut -d ' ' -f 1)" > config.json
    printf '[{"Config": "config.json", "RepoTags": ["localhost/%s:1"], "Layers": ["layer.tar"]}]' "$1" > manifest.json
    tar -c -f "$1.tar" manifest.json config.json layer.tar
    rm -r "$1" manifest.json config.json layer.tar
}

mkdir -p pause/bin busybox/bin sh-and-tar/bin
cp "$busybox" pause/bin/sleep
image pause '["sleep", "2000000000"]'

cp "$busybox" busybox/bin
for name in sh tar gzip sleep; do ln -s busybox "busybox/bin/$name"; done
image busybox '["sh"]'

for name in sh tar; do
    cp "$(command -v $name)" sh-and-tar/bin
    ldd "$(command -v $name)" | grep -o '/[^ ]*' | xargs cp --parents -t sh-and-tar
done
image sh-and-tar '["sh"]'

rm -r apt
