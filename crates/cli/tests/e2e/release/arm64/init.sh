#!/bin/sh
# The first process of the emulated machine. It runs the tests that /arguments names. Its end stops the machine.
set -e
export PATH=/usr/local/bin:/usr/bin:/usr/sbin HOME=/root CI=true
export SANDTEST=/usr/local/bin/sandtest SANDTEST_TEST_BINARY=/usr/local/bin/sandtest
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mountpoint -q /dev || mount -t devtmpfs dev /dev
mkdir -p /dev/pts /dev/shm /opt
mount -t devpts pts /dev/pts
mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
chmod 1777 /tmp /var/tmp
ip link set lo up
echo '+cpu +memory +pids' > /sys/fs/cgroup/cgroup.subtree_control
ldconfig
python3 -m compileall -q -l /usr/lib/python3.*/ /usr/lib/python3.*/*/

set +e
uname -mr
sandtest doctor
xargs --arg-file /arguments /e2e --test-threads 2
echo "the tests exited with $?"
