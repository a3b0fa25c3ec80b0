//! The control-plane node, which is where this program runs, and the workers on its bridge.

use lab::aws::{Instance, Sts};
use lab::{Ca, Kubelet, Process, repository, tool};
use serde_json::{Value, json};
use std::fs;

use crate::images::REGISTRY;
use crate::shell::{Admin, DESK, path};

const PKI: &str = "/etc/kubernetes/pki";

fn take_name(Instance { name, ip, .. }: &Instance) -> String {
    format!("hostname {name} && printf '127.0.0.1 localhost\\n{ip} {name}\\n' >/etc/hosts")
}

pub(crate) async fn make_network(admin: &Admin, own: &Instance) {
    // Left alone, it would take the address of one of its ports, which come and go.
    let bridge = format!(
        "ip link add lab address 02:00:00:00:00:01 type bridge && ip address add {}/24 dev lab && ip link set lab up",
        own.ip
    );
    admin.run(&format!("{bridge} && ip route add default dev lab && {}", take_name(own))).await;
}

/// Runs `kubeadm init`, and returns the cluster's etcd.
pub(crate) async fn init(admin: &Admin, own: &Instance) -> Process {
    // A second control-plane node joins only if there are these files to hand on.
    let (url, ca) = (format!("https://{}:2379", own.ip), Ca::new("etcd"));
    let identity = ca.loopback_server_with(&[&own.ip]);
    let files = [("ca.crt", ca.identity().certificate), ("own.crt", identity.certificate), ("own.key", identity.key)];
    let [authority, certificate, key] = files.map(|(name, content)| {
        let path = format!("{PKI}/etcd/{name}");
        fs::create_dir_all(format!("{PKI}/etcd")).and_then(|()| fs::write(&path, content)).unwrap();
        path
    });
    let flags = ["--data-dir", "/var/lib/etcd", "--listen-client-urls", &url, "--advertise-client-urls", &url];
    let etcd = Process::spawn(tool("etcd").args(flags).args(["--cert-file", &certificate, "--key-file", &key]));
    let argument = |name: &str, value: &str| json!({"extraArgs": [{"name": name, "value": value}]});
    let mut kubelet = Kubelet::configuration(10250);
    for (key, value) in [("address", json!("0.0.0.0")), ("healthzPort", json!(10248))] {
        kubelet[key] = value;
    }
    // kubeadm drops an empty list.
    kubelet["enforceNodeAllocatable"] = json!(["none"]);
    let documents: [Value; 3] = [
        json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": own.ip},
            "skipPhases": ["preflight", "addon"],
        }),
        json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "ClusterConfiguration",
            "kubernetesVersion": admin.run("kubeadm version -o short").await,
            "imageRepository": REGISTRY,
            "controlPlaneEndpoint": format!("{}:6443", own.ip),
            "etcd": {"external": {"endpoints": [url], "caFile": authority, "certFile": certificate, "keyFile": key}},
            "apiServer": argument("kubelet-certificate-authority", &format!("{PKI}/ca.crt")),
            // The usual folder would be made on the machine itself.
            "controllerManager": argument("flex-volume-plugin-dir", "/run/volume-plugins"),
        }),
        kubelet,
    ];
    admin.write("kubeadm.yaml", documents.map(|document| document.to_string()).join("\n---\n"));
    admin.run("kubeadm init --config kubeadm.yaml").await;
    etcd
}

/// A host that runs its user data and stays up until this is dropped.
pub(crate) struct Worker {
    host: Process,
}

impl Worker {
    /// It takes the place of any earlier host at its address. It has `token` in `/etc/kubernetes/join.conf`, and the
    /// credentials of `instance`'s role.
    pub(crate) async fn boot(admin: &Admin, sts: &Sts, instance: &Instance, token: &str, user_data: &str) -> Self {
        let (ip, link) = (&instance.ip, instance.ip.replace('.', "-"));
        admin
            .run(&format!(
                "if ip netns delete {link}; then ip link delete {link} || true; fi
                 ip netns add {link} && ip link add {link} type veth peer name eth0 netns {link}
                 ip link set {link} master lab up && ip -n {link} address add {ip}/24 dev eth0
                 ip -n {link} link set eth0 up && ip -n {link} route add default dev eth0
                 kubectl -n kube-public get configmap cluster-info -o jsonpath={{.data.kubeconfig}} >{link}.conf
                 export KUBECONFIG={link}.conf
                 sed -i 's/name: \"\"/name: lab/' {link}.conf && kubectl config set-credentials lab --token {token}
                 kubectl config set-context lab --cluster lab --user lab && kubectl config use-context lab"
            ))
            .await;
        let script = format!(
            "{} && install -D {DESK}/{link}.conf /etc/kubernetes/join.conf
             kubeadm() {{ command kubeadm \"$@\" --skip-phases preflight; }}
             {user_data}
             echo 'user data has run' >&2 && sleep infinity",
            take_name(instance),
        );
        let mut host = std::process::Command::new("nsenter");
        host.arg(format!("--net=/run/netns/{link}"))
            .args(["unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"])
            .arg(repository("tests/src/bin/rehearsal/host.sh"))
            .args(["worker", "bash", "-ec", &script])
            .env("KUBELET_LOG", Self::kubelet_log(instance))
            .envs(sts.instance_session(&instance.id).variables())
            .envs([("PATH", &*path()), ("AWS_REGION", "us-east-1"), ("AWS_ENDPOINT_URL_STS", &sts.url)]);
        Self { host: Process::spawn(&mut host) }
    }

    pub(crate) fn kubelet_log(instance: &Instance) -> String {
        format!("{DESK}/{}.log", instance.name)
    }

    /// A command for the admin's shell that runs `kubectl` with the certificate of a worker's kubelet, as its root could.
    pub(crate) fn as_its_kubelet(instance: &Instance, kubectl: &str) -> String {
        let link = instance.ip.replace('.', "-");
        format!(
            "for pid in $(ip netns pids {link}); do if [ \"$(cat /proc/$pid/comm)\" = kubelet ]; then kubelet=$pid; fi; done
             nsenter --mount --target $kubelet {kubectl} --kubeconfig /etc/kubernetes/kubelet.conf --cache-dir /run/kubectl"
        )
    }

    pub(crate) fn restart_kubelet(instance: &Instance) {
        fs::write(format!("{}.restart", Self::kubelet_log(instance)), "").unwrap();
    }

    /// Waits for the end of its user data.
    pub(crate) async fn booted(self) -> Self {
        self.host.says("user data has run").await;
        self
    }
}
