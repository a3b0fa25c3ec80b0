#!/usr/bin/env bash
# Process 1 of a host of the rehearsal. It stands in for systemd, and everything on the host ends with it.
# Arguments: control-plane or worker, then the command to run there.
set -eu
[ $$ = 1 ] || { echo "host.sh runs only in the namespaces that scripts/rehearse makes" >&2 && exit 2; }
role=$1
shift

# Nothing here may change the machine's files, settings or cgroups.
for path in /var/lib /var/log /run; do
  [ "$role" != worker ] || umount --lazy "$path"
  mount -t tmpfs tmpfs "$path"
done
cp -a /etc /run/etc
rm -rf /run/etc/{kubernetes,containerd,cni,resolv.conf}
mount --bind /run/etc /etc
mount --bind /proc/sys /proc/sys
for path in /proc/sys $(findmnt --list --noheadings --output TARGET --types cgroup,cgroup2); do
  mount -o remount,bind,ro "$path"
done
mount --make-rshared /
touch /etc/resolv.conf
ip link set lo up

# The workers share this folder with the control-plane node.
[ "$role" = worker ] || mount -t tmpfs tmpfs /var/tmp
export HOME=/run/home TMPDIR=/var/tmp
export AWS_EC2_METADATA_DISABLED=true AWS_ENDPOINT_URL=http://127.0.0.1:1

containerd --config "$(dirname "$0")/containerd.toml" 2>/var/log/containerd.log &
until [ -S /run/containerd/containerd.sock ]; do
  kill -0 $!
  sleep 0.1
done

while sleep 0.5; do
  [[ -e /var/lib/kubelet/config.yaml && -e /var/lib/kubelet/kubeadm-flags.env ]] || continue
  read -ra flags <<<"$(cut -d '"' -f 2 /var/lib/kubelet/kubeadm-flags.env)"
  kubelet --config /var/lib/kubelet/config.yaml --kubeconfig /etc/kubernetes/kubelet.conf \
    --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf "${flags[@]}" &
  # `kubeadm reset` would ask systemd to stop it. The rehearsal asks for a restart by a file beside the log.
  while kill -0 $! && [ -e /var/lib/kubelet/config.yaml ] && ! rm "${KUBELET_LOG:-/run/kubelet}.restart" 2>/dev/null; do
    sleep 0.2
  done
  kill -KILL $! || true
done >"${KUBELET_LOG:-/var/log/kubelet.log}" 2>&1 &

"$@"
