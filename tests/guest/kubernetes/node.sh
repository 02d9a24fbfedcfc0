# Starts a Kubernetes cluster of one node, which has only a loopback and is slow.
mkdir -p /etc/kubernetes /etc/containerd /etc/cni/net.d /root/.kube /var/lib/kubelet /var/lib/containerd
cd /etc/kubernetes
# With no kube-proxy, the API listens on its service's own address.
busybox ip address add 10.96.0.1/32 dev lo
busybox ip address add 10.0.0.1/32 dev lo
echo '127.0.0.1 localhost node-1' >/etc/hosts
: >/etc/resolv.conf
mount -t tmpfs tmpfs /var/lib/kubelet
mount -t tmpfs tmpfs /var/lib/containerd

certify() {
    name=$1
    shift
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$name" \
        -keyout "$name.key" -out "$name.crt" "$@" 2>/dev/null
}
certify ca
certify server -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:10.96.0.1
openssl ec -in ca.key -out accounts.key 2>/dev/null
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
cat >/root/.kube/config <<END
apiVersion: v1
kind: Config
clusters: [{name: guest, cluster: {server: "https://10.96.0.1", certificate-authority: $PWD/ca.crt}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: guest, context: {cluster: guest, user: admin}}]
current-context: guest
END
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:1"
containerd.snapshotter = "native"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
END
# Every pod is on the host's network, but a node is ready only if some other is configured.
echo '{"cniVersion": "0.3.1", "name": "none", "plugins": [{"type": "loopback"}]}' >/etc/cni/net.d/none.conflist
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
enableServer: false
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
evictionHard: {memory.available: 10Mi}
syncFrequency: 10s
END

run() {
    systemd-run --quiet --unit="$1" --working-directory="$PWD" --property=Restart=on-failure --setenv=GOGC=400 "$@"
}
client="--kubeconfig=/root/.kube/config"
run etcd --data-dir=/run/etcd --heartbeat-interval=500 --election-timeout=2500 --logger=zap --log-level=error
run kube-apiserver --etcd-servers=http://127.0.0.1:2379 --secure-port=443 --advertise-address=10.0.0.1 \
    --service-cluster-ip-range=10.96.0.0/24 --tls-cert-file=server.crt --tls-private-key-file=server.key \
    --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=https://10.96.0.1 \
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
    --disable-admission-plugins=TaintNodesByCondition --enable-priority-and-fairness=false --allow-privileged=false
systemctl restart containerd
for image in /busybox.tar /cgflex.tar; do
    ctr --namespace k8s.io images import --snapshotter native "$image"
done
for _ in $(seq 60); do
    journalctl -q -u kube-apiserver | grep -q 'allocated clusterIPs' && break
    sleep 3
done
run kube-controller-manager $client --leader-elect=false --secure-port=0 --root-ca-file=ca.crt \
    --controllers=daemonset,job,garbagecollector,serviceaccount,root-ca-cert-publisher
run kube-scheduler $client --leader-elect=false --secure-port=0
run kubelet $client --config=kubelet.yaml --hostname-override=node-1 --node-ip=10.0.0.1 --housekeeping-interval=60s
