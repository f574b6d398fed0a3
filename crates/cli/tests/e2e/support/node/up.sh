#!/bin/bash
# up.sh FOLDER FETCHED KUBERNETES
# Runs a real one-node cluster in the empty FOLDER until standard input ends, and then removes that.
# FETCHED is what fetch.sh made, and KUBERNETES a conda prefix with Kubernetes and etcd. Once the node
# is ready, it prints the path of its network namespace as seen from its own mounts.
#
# It needs root. The cluster itself runs in a user namespace that is mapped to unused ids, with no route
# out and read-only cgroups, so it can change nothing of the machine.
set -euo pipefail
ADDRESS=192.0.2.1 FIRST_ID=2000000
stage=${STAGE:-outside} folder=$1

until_ok() {
    local end=$((SECONDS + 400))
    until "$@" > /dev/null 2>&1; do
        ((SECONDS < end)) || { echo "gave up waiting for: $*" >&2; exit 1; }
        sleep 0.3
    done
}

outside() {
    cp "$0" "$folder/up.sh"
    STAGE=contain unshare --net --mount --pid --fork --kill-child --mount-proc bash "$0" "$@" ||
        tail -n 5 "$folder"/log/* >&2
    rm -rf "$folder"
}

bind_read_only() {
    mkdir -p "$2"
    mount --bind "$1" "$2"
    mount -o remount,bind,ro "$2"
}

# The first process of a namespace: when it ends, the kernel ends the cluster.
contain() {
    cd "$folder"
    mkdir log cgroups
    chown -R $FIRST_ID:$FIRST_ID .
    bind_read_only "$2" fetched
    bind_read_only "$3" kubernetes

    # Our own cgroups take the place of the machine's.
    if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
        bind_read_only "/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)" cgroups
    else
        mount -t tmpfs -o mode=755 cgroups cgroups
        while IFS=: read -r _ controller path; do
            controller=${controller#name=}
            controller=${controller:-unified}
            [ ! -d "/sys/fs/cgroup/$controller$path" ] ||
                bind_read_only "/sys/fs/cgroup/$controller$path" "cgroups/$controller"
        done < /proc/self/cgroup
    fi
    umount -R /sys/fs/cgroup
    mount --move cgroups /sys/fs/cgroup

    unshare --user --net sleep infinity &
    local holder=$!
    until_ok test ! "/proc/$holder/ns/user" -ef /proc/self/ns/user
    echo "0 $FIRST_ID 65536" | tee "/proc/$holder/uid_map" > "/proc/$holder/gid_map"
    STAGE=node nsenter -t $holder --user --net unshare --mount --cgroup --uts --ipc --pid --fork --mount-proc \
        bash up.sh "$folder" >&2 &
    until [ -e ready ]; do kill -0 $!; sleep 0.2; done
    echo "/proc/$holder/ns/net"
    cat > /dev/null
}

configure() {
    mkdir cni
    : > resolv.conf
    cat > cni/10-pods.conflist <<CNI
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
 "ipam": {"type": "host-local", "ranges": [[{"subnet": "198.51.100.0/24"}]], "routes": [{"dst": "$ADDRESS/32"}]}}]}
CNI
    cat > containerd.toml <<CONTAINERD
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.zfs", "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.devmapper"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {bin_dir = "$folder/fetched/debian/usr/lib/cni", conf_dir = "$folder/cni"}
CONTAINERD
    cat > kubelet.yaml <<KUBELET
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 50Mi}
imageGCHighThresholdPercent: 100
address: $ADDRESS
resolvConf: $folder/resolv.conf
volumePluginDir: /var/lib/kubelet/volumeplugins
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: $folder/pki/ca.crt}}
KUBELET
    cat > kubeadm.yaml <<KUBEADM
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $ADDRESS}
nodeRegistration: {name: node1, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubelet --version | grep -oE 'v[0-9]+\.[0-9]+\.[0-9]+')
certificatesDir: $folder/pki
encryptionAlgorithm: ECDSA-P256
apiServer: {certSANs: [127.0.0.1]}
KUBEADM
}

# Root of the user namespace.
node() {
    local debian=$folder/fetched/debian machine
    machine=$(uname -m)
    cd "$folder"
    unset "${!KUBE@}" {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
    export HOME=$folder KUBECONFIG=$folder/super-admin.conf
    export PATH=$folder/kubernetes/bin:$debian/usr/bin:$debian/usr/sbin:/usr/sbin:/usr/bin:$debian/bin:/sbin:/bin
    export LD_LIBRARY_PATH=$debian/usr/lib/$machine-linux-gnu:$debian/lib/$machine-linux-gnu
    mkdir lib
    mount --bind lib /var/lib
    mount --bind log /var/log
    mount -t tmpfs run /run
    mount --make-rshared /
    hostname node1
    ip link set lo up
    ip link add node0 type bridge
    ip address add $ADDRESS/32 dev node0
    ip link set node0 up
    configure

    etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
        --listen-peer-urls http://127.0.0.1:2380 &> log/etcd &
    containerd --config containerd.toml &> log/containerd &
    kubeadm init phase certs all --config kubeadm.yaml &> log/kubeadm
    kubeadm init phase kubeconfig all --config kubeadm.yaml --kubeconfig-dir "$folder" &>> log/kubeadm
    kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $ADDRESS --bind-address $ADDRESS \
        --service-cluster-ip-range 10.96.0.0/24 --authorization-mode Node,RBAC --client-ca-file pki/ca.crt \
        --tls-cert-file pki/apiserver.crt --tls-private-key-file pki/apiserver.key \
        --kubelet-client-certificate pki/apiserver-kubelet-client.crt --kubelet-client-key pki/apiserver-kubelet-client.key \
        --kubelet-preferred-address-types InternalIP --service-account-issuer https://kubernetes.default.svc \
        --service-account-key-file pki/sa.pub --service-account-signing-key-file pki/sa.key &> log/apiserver &
    until_ok test -S /run/containerd/containerd.sock
    for image in fetched/*.tar; do ctr -n k8s.io images import "$image" &>> log/import; done
    until_ok kubectl get --raw /readyz
    kubectl create clusterrolebinding kubelet-api --clusterrole system:kubelet-api-admin --user kube-apiserver-kubelet-client
    kube-controller-manager --kubeconfig controller-manager.conf --leader-elect=false --secure-port 0 \
        --use-service-account-credentials --service-account-private-key-file pki/sa.key --root-ca-file pki/ca.crt \
        --controllers serviceaccount,serviceaccount-token,nodelifecycle --node-monitor-grace-period 10m \
        &> log/controller-manager &
    kube-scheduler --kubeconfig scheduler.conf --leader-elect=false --secure-port 0 &> log/scheduler &
    kubelet --config kubelet.yaml --kubeconfig kubelet.conf --node-ip $ADDRESS &> log/kubelet &
    until_ok kubectl wait --for condition=Ready node/node1 --timeout 5s
    until_ok sh -c '! kubectl get node/node1 -o jsonpath={.spec.taints} | grep -q .'
    touch ready
    wait
}

"$stage" "$@"
