# shellcheck shell=sh
# After apt.sh, with the folder of an unpacked kernel as its argument. Fills ./root with a small Debian whose
# systemd starts a user's manager, which runs /session and then switches the machine off.
apt update
apt install -y --download-only --no-install-recommends \
    base-files coreutils dash dbus-user-session e2fsprogs kmod perl-base systemd
mkdir -p root/usr/bin root/usr/sbin root/usr/lib root/usr/lib64
ln -s usr/bin usr/sbin usr/lib usr/lib64 root
for deb in apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x -C root --no-same-owner --keep-directory-symlink \
        --exclude ./usr/share/doc --exclude ./usr/share/locale --exclude ./usr/share/man --exclude gconv
done
rm -r apt

cat > unpacked <<'SCRIPT'
#!/bin/sh
usr=${0%/*}/root/usr program=$1
shift
exec "$usr"/lib/*-linux-gnu/ld-linux*.so.* --library-path "$usr/lib/x86_64-linux-gnu" "$usr/sbin/$program" "$@"
SCRIPT
chmod +x unpacked
ln -sf ../bin/kmod root/usr/sbin/depmod
cp -R "$1/lib/modules" root/usr/lib
./unpacked depmod --basedir root "$(ls "$1/lib/modules")"

cd root/etc || exit
printf '%s\n' root:x:0:0::/root:/bin/sh tester:x:1000:1000::/var/lib/tester:/bin/sh > passwd
printf '%s\n' root:x:0: tester:x:1000: > group
echo 0123456789abcdef0123456789abcdef > machine-id

# What a login would do. The distribution's own unit says which controllers a user gets.
mkdir -p systemd/system/user@.service.d systemd/user/default.target.wants
printf '%s\n' '[Service]' 'Type=oneshot' 'RemainAfterExit=yes' 'ExecStart=/bin/sh /as-root' \
    > systemd/system/user-runtime-dir@.service
cat > systemd/system/user@.service.d/login.conf <<UNIT
[Unit]
SuccessAction=reboot-immediate
FailureAction=reboot-immediate
[Service]
PAMName=
Environment=XDG_RUNTIME_DIR=/run/user/%i SYSTEMD_BUS_TIMEOUT=600
RuntimeDirectory=user/%i
StateDirectory=tester
TimeoutStartSec=infinity
UNIT
cat > systemd/user/session.service <<UNIT
[Unit]
Wants=dbus.socket
SuccessAction=exit-force
FailureAction=exit-force
[Service]
ExecStart=/bin/sh /session
WorkingDirectory=/project
StandardOutput=file:/dev/ttyS0
UNIT
ln -s ../session.service systemd/user/default.target.wants
