//! Cluster API's objects as its providers write them, under small CRDs of our own. No controller runs.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::{Cluster, eventually};

/// The namespace of the Cluster.
pub const NAMESPACE: &str = "fleet";
/// The Cluster's endpoint.
pub const ENDPOINT: &str = "10.200.255.1";

const CORE: &str = "cluster.x-k8s.io";
const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io";

/// Whose shape a Machine has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    /// Its node is named after a DNS address.
    Aws,
    /// The guest reports its addresses and its host name.
    Vsphere,
    /// Its node is `bm-<name>`, and its address has a prefix length.
    HetznerBareMetal,
    /// The guest reports its addresses, each under two types.
    KubeVirt,
    /// It has no KubeadmConfig.
    Talos,
}

/// A Machine, with its bootstrap config.
#[derive(Clone, Debug)]
pub struct Machine {
    /// Its provider.
    pub provider: Provider,
    /// Its name.
    pub name: String,
    /// The name that its kubelet takes.
    pub node: String,
    /// Its namespace.
    pub namespace: String,
    /// Its Cluster.
    pub cluster: String,
    /// Its labels, but for the Cluster's.
    pub labels: Value,
    /// The addresses that it reports, its own first.
    pub addresses: Vec<String>,
    /// The whole token in its config.
    pub token: String,
}

impl Machine {
    /// The `n`th of the MachineDeployment `md-0` of the Cluster `prod`.
    pub fn new(provider: Provider, n: u32) -> Self {
        let (name, ip) = (format!("prod-md-0-{n}"), format!("10.200.{}.{}", n / 250, n % 250 + 1));
        let node = match provider {
            Provider::Aws => format!("ip-{}.ec2.internal", ip.replace('.', "-")),
            Provider::HetznerBareMetal => format!("bm-{name}"),
            _ => name.clone(),
        };
        let (labels, token) = (json!({"cluster.x-k8s.io/deployment-name": "md-0"}), format!("t{n:05}.s3cr3t{n:010}"));
        Self {
            provider,
            name,
            node,
            namespace: NAMESPACE.to_owned(),
            cluster: "prod".to_owned(),
            labels,
            addresses: vec![ip],
            token,
        }
    }

    /// The same in another Cluster, which is given as `NAMESPACE/NAME`.
    #[must_use]
    pub fn of(self, cluster: &str) -> Self {
        let (namespace, cluster) = cluster.split_once('/').unwrap();
        Self { namespace: namespace.to_owned(), cluster: cluster.to_owned(), ..self }
    }

    /// The same as the first of the control plane, which has no token.
    #[must_use]
    pub fn first(self) -> Self {
        Self { labels: json!({"cluster.x-k8s.io/control-plane": ""}), token: String::new(), ..self }
    }

    /// A pool that has its name and its token and no Machines, with its config. `nodes` are those that it knows of.
    pub fn as_pool(&self, nodes: &[&str]) -> Vec<Value> {
        let mut objects = self.objects("v1beta2");
        let template = objects[0]["spec"].take();
        objects[0]["kind"] = json!("MachinePool");
        objects[0]["spec"] = json!({"clusterName": self.cluster, "template": {"spec": template}});
        objects[0]["status"] =
            json!({"nodeRefs": Vec::from_iter(nodes.iter().map(|name| json!({"kind": "Node", "name": name})))});
        objects
    }

    /// A bootstrap for `node`, with its token.
    pub fn bootstrap_as(&self, node: &str) -> approver_core::testing::Csr {
        let user = format!("system:bootstrap:{}", &self.token[..6]);
        approver_core::testing::Csr::bootstrap(node).by(&user, ["system:bootstrappers"])
    }

    /// The Machine, and any KubeadmConfig.
    pub fn objects(&self, version: &str) -> Vec<Value> {
        let Self { provider, name, namespace, cluster, .. } = self;
        let reference = |group: &str, kind: &str| match version {
            "v1beta1" => {
                json!({"apiVersion": format!("{group}/v1beta1"), "kind": kind, "name": name, "namespace": namespace})
            }
            _ => json!({"apiGroup": group, "kind": kind, "name": name}),
        };
        let kind = match provider {
            Provider::Aws => "AWSMachine",
            Provider::Vsphere => "VSphereMachine",
            Provider::HetznerBareMetal => "HetznerBareMetalMachine",
            Provider::KubeVirt => "KubevirtMachine",
            Provider::Talos => "MetalMachine",
        };
        let config = if *provider == Provider::Talos { "TalosConfig" } else { "KubeadmConfig" };
        let mut machine = object(CORE, version, "Machine", namespace, name);
        machine["metadata"]["labels"] = self.labels.clone();
        machine["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"] = json!(cluster);
        machine["spec"] = json!({
            "clusterName": cluster,
            "version": "v1.34.3",
            "bootstrap": {"configRef": reference(BOOTSTRAP, config), "dataSecretName": name},
            "infrastructureRef": reference("infrastructure.cluster.x-k8s.io", kind),
        });
        machine["status"] = json!({"phase": "Provisioned", "addresses": self.status_addresses()});

        let mut kubeadm = object(BOOTSTRAP, version, "KubeadmConfig", namespace, name);
        let by_token = json!({"apiServerEndpoint": format!("{ENDPOINT}:6443"), "token": self.token});
        kubeadm["spec"] = json!({"joinConfiguration": {"discovery": {"bootstrapToken": by_token}}});
        [machine].into_iter().chain((config == "KubeadmConfig").then_some(kubeadm)).collect()
    }

    fn status_addresses(&self) -> Vec<Value> {
        let of = |ip: &String| match self.provider {
            Provider::Aws => {
                vec![("InternalIP", ip.clone()), ("InternalDNS", format!("{}.", self.node.to_uppercase()))]
            }
            Provider::Vsphere => vec![("ExternalIP", ip.clone()), ("InternalDNS", self.node.clone())],
            Provider::HetznerBareMetal => vec![("InternalIP", format!("{ip}/32")), ("Hostname", self.node.clone())],
            Provider::KubeVirt => {
                vec![("Hostname", self.node.clone()), ("InternalIP", ip.clone()), ("ExternalIP", ip.clone())]
            }
            Provider::Talos => vec![("InternalIP", ip.clone())],
        };
        self.addresses.iter().flat_map(of).map(|(type_, address)| json!({"type": type_, "address": address})).collect()
    }
}

fn object(group: &str, version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": format!("{group}/{version}"), "kind": kind, "metadata": {"name": name, "namespace": namespace}})
}

/// The Cluster `prod`.
pub fn cluster(version: &str, is_paused: bool) -> Value {
    let mut cluster = object(CORE, version, "Cluster", NAMESPACE, "prod");
    cluster["spec"] = json!({
        "paused": is_paused,
        "controlPlaneEndpoint": {"host": ENDPOINT, "port": 6443},
        "clusterNetwork": {"services": {"cidrBlocks": ["10.96.0.0/24"]}},
    });
    cluster
}

/// A Cluster of a fleet, which is given as `NAMESPACE/NAME`, with any label for its mode.
pub fn member(name: &str, mode: Option<&str>) -> Value {
    let (mut member, (namespace, name)) = (cluster("v1beta2", false), name.split_once('/').unwrap());
    member["metadata"] = json!({"namespace": namespace, "name": name});
    mode.inspect(|mode| member["metadata"]["labels"] = json!({"kube-approver.io/mode": mode}));
    member["spec"]["controlPlaneRef"] =
        json!({"apiGroup": "controlplane.cluster.x-k8s.io", "kind": "KubeadmControlPlane", "name": name});
    member
}

/// The namespace, and CRDs for these kinds that serve one version.
pub fn definitions(version: &str, kinds: &[&str]) -> String {
    let crd = |kind: &&str| {
        let (plural, group) = (kind.to_lowercase() + "s", if *kind == "KubeadmConfig" { BOOTSTRAP } else { CORE });
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        })
    };
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}});
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(kinds.iter().map(crd).chain([namespace]))})
        .to_string()
}

/// Writes Cluster API's objects to a cluster.
pub struct Management {
    client: Client,
    version: &'static str,
}

impl Management {
    /// The kinds that a management cluster with the kubeadm provider has.
    pub const KINDS: [&str; 4] = ["Cluster", "Machine", "MachinePool", "KubeadmConfig"];

    /// Installs the CRDs. There is no Cluster yet.
    pub async fn install(cluster: &Cluster, version: &'static str, kinds: &[&str]) -> Self {
        cluster.apply(&definitions(version, kinds)).await;
        cluster.kubectl_ok("wait --for condition=established crd --all").await;
        Self { client: cluster.admin.clone(), version }
    }

    /// The same with every kind in `v1beta2`, the Cluster, and these Machines.
    pub async fn with(cluster: &Cluster, machines: &[&Machine]) -> Self {
        let management = Self::install(cluster, "v1beta2", &Self::KINDS).await;
        management.put_cluster(false).await;
        for machine in machines {
            management.put(machine).await;
        }
        management
    }

    /// Creates or changes the Cluster.
    pub async fn put_cluster(&self, is_paused: bool) {
        self.apply(&cluster(self.version, is_paused)).await;
    }

    /// Creates or changes a Machine, after its config.
    pub async fn put(&self, machine: &Machine) {
        for object in machine.objects(self.version).iter().rev() {
            self.apply(object).await;
        }
    }

    /// Creates or changes the Secret of a Cluster that is given as `NAMESPACE/NAME`.
    pub async fn put_kubeconfig(&self, cluster: &str, kubeconfig: impl AsRef<[u8]>) {
        let (namespace, name) = cluster.split_once('/').unwrap();
        let metadata = json!({"namespace": namespace, "name": format!("{name}-kubeconfig")});
        let data = json!({"value": BASE64_STANDARD.encode(kubeconfig)});
        self.apply(&json!({"apiVersion": "v1", "kind": "Secret", "type": "cluster.x-k8s.io/secret", "metadata": metadata, "data": data})).await;
    }

    /// Creates or changes an object in its own namespace.
    pub async fn apply(&self, object: &Value) {
        let [api_version, kind, name] =
            [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]].map(|it| it.as_str().unwrap());
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api = Api::<DynamicObject>::namespaced_with(
            self.client.clone(),
            object["metadata"]["namespace"].as_str().unwrap(),
            &resource,
        );
        let (params, patch) = (PatchParams::apply("lab").force(), Patch::Apply(object));
        eventually("its CRD to be served", async || api.patch(name, &params, &patch).await.ok()).await;
    }
}
