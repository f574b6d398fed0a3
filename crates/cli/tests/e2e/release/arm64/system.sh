# shellcheck shell=sh disable=SC2154
# After apt.sh, with the path of `depmod` as its argument. Fills ./root with a small Debian 13 for arm64, whose
# programs sign their return addresses, and links ./kernel to its kernel.
mkdir apt/none
echo 'deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian trixie main' \
    > apt/sources.list
cat >> apt/apt.conf <<CONF
Dir::Etc::SourceList "$here/apt/sources.list";
Dir::Etc::SourceParts "$here/apt/none";
APT::Architecture "arm64";
#clear APT::Architectures;
APT::Architectures { "arm64"; };
CONF
apt update
apt install -y --download-only --no-install-recommends base-files bash coreutils dash diffutils findutils git grep \
    hostname iproute2 kmod libc-bin linux-image-cloud-arm64 mount perl-base postgresql procps python3 sed util-linux
mkdir -p root/usr/bin root/usr/sbin root/usr/lib
ln -s usr/bin usr/sbin usr/lib root
for deb in apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x -C root --no-same-owner --keep-directory-symlink \
        --exclude ./usr/share/doc --exclude ./usr/share/locale --exclude ./usr/share/man \
        --exclude 'libLLVM*' --exclude 'llvmjit*' --exclude bitcode
done
rm -r apt

# What the packages' own scripts would do.
"$1" --basedir root "$(ls root/usr/lib/modules)"
printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/sh > root/etc/passwd
printf '%s\n' root:x:0: > root/etc/group
printf '%s\n' '127.0.0.1 localhost' > root/etc/hosts
ln -s root/boot/vmlinuz-* kernel
