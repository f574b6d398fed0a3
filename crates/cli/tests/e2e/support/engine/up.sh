#!/bin/bash
# up.sh FOLDER FETCHED USER_ID
# Runs Docker in the empty FOLDER until standard input ends, and then removes that. FETCHED is what fetch.sh made.
# Once Docker answers, this prints the id of a process in whose namespaces USER_ID can also run rootless podman.
#
# It needs root. The engines get a network with only a loopback, cgroups beneath ours, and their own /etc, /usr
# and /run, so they change nothing of the machine.
set -euo pipefail
stage=${STAGE:-outside} folder=$1 fetched=$2 user=$3

# Each hierarchy's folder beneath /sys/fs/cgroup, and our path in it.
hierarchies() {
    while IFS=: read -r _ controllers path; do
        local name=${controllers#name=}
        [ -e /sys/fs/cgroup/cgroup.controllers ] || name=${name:-unified}
        [ ! -d "/sys/fs/cgroup/$name$path" ] || echo "$name:$path"
    done < /proc/self/cgroup
}

outside() {
    local cgroup
    cgroups=()
    trap 'find "${cgroups[@]}" -depth -type d -exec rmdir {} + || true; rm -rf "$folder"' EXIT
    while IFS=: read -r name path; do
        cgroup=/sys/fs/cgroup/$name${path%/}/sandtest-engine-$$
        mkdir "$cgroup"
        cgroups+=("$cgroup")
        [ "$name" != cpuset ] || for file in cpuset.cpus cpuset.mems; do cat "$cgroup/../$file" > "$cgroup/$file"; done
    done < <(hierarchies)
    (
        for cgroup in "${cgroups[@]}"; do echo $BASHPID > "$cgroup/cgroup.procs"; done
        STAGE=inside exec unshare --mount --net --pid --ipc --uts --cgroup --fork --kill-child bash "$0" "$@"
    ) || tail -n 20 "$folder/docker.log" >&2
}

# Our own cgroups take the place of the machine's.
mount_cgroups() {
    local names
    names=$(hierarchies | cut -d : -f 1)
    mount -t tmpfs cgroups /sys/fs/cgroup
    [ -n "$names" ] || mount -t cgroup2 cgroups /sys/fs/cgroup
    for name in $names; do
        mkdir "/sys/fs/cgroup/$name"
        case $name in
            unified) ;;
            systemd) mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd ;;
            *) mount -t cgroup -o "$name" cgroup "/sys/fs/cgroup/$name" ;;
        esac
    done
}

# The first process of a namespace: when it ends, the kernel ends the engines and their containers.
inside() {
    local outer_id
    read -r outer_id _ < /proc/self/stat
    cd "$folder"
    mount -t proc proc /proc
    for part in kernel fs vm; do mount --bind -o ro /proc/sys/$part /proc/sys/$part; done
    mount_cgroups
    mkdir etc etc-work bin podman
    mount -t overlay etc -o "lowerdir=/etc:$fetched/root/etc,upperdir=etc,workdir=etc-work" /etc
    mount -t overlay usr -o "lowerdir=$fetched/root/usr:/usr" /usr
    for private in /run /dev/shm /opt /var/lib /var/cache; do mount -t tmpfs -o mode=755 private $private; done
    chmod 1777 /dev/shm
    # A rootless container gets a /proc only if one without the read-only parts above is mounted somewhere.
    mkdir -m 700 /run/private
    mkdir /run/private/proc
    mount -t proc proc /run/private/proc
    mount --make-rshared /
    export PATH=/usr/bin:/usr/sbin HOME=$folder
    busybox ip link set lo up

    # Tests outside these namespaces use this client.
    cp /usr/bin/docker bin
    cp "$fetched/base.tar" .
    echo "tester:x:$user:$user::$folder/podman:/bin/sh" >> /etc/passwd
    echo "tester:3000000:65536" | tee /etc/subuid > /etc/subgid
    install -d -m 700 -o "$user" -g "$user" podman "/run/user/$user"
    printf '[containers]\nnetns = "none"\ndefault_ulimits = []\n[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n' \
        > /etc/containers/containers.conf
    printf '[storage]\ndriver = "overlay"\n' > /etc/containers/storage.conf

    export DOCKER_HOST=unix://$folder/docker.sock
    echo '{"runtimes": {"runsc": {"path": "/usr/bin/runsc", "runtimeArgs": ["--network=none"]}}}' > daemon.json
    dockerd --host "$DOCKER_HOST" --group "$user" --config-file daemon.json --data-root "$folder/docker" \
        --bridge none --iptables=false --ip-forward=false --oom-score-adjust "$(cat /proc/self/oom_score_adj)" \
        &> docker.log &
    until docker version &> /dev/null; do kill -0 $!; sleep 0.1; done
    echo "$outer_id"
    cat > /dev/null
}

"$stage" "$@"
