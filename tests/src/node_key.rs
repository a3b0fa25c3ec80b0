//! A node's real client certificate, and requests that are made with it.

use approver_core::csr::{self, CertificateSigningRequest};
use approver_core::identity::Fingerprint;
use approver_core::testing::Csr;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::{Api, Client, ResourceExt};
use pem::Pem;
use rcgen::{CertificateParams, DistinguishedName, DnType, Issuer, KeyPair};
use serde_json::{Value, json};

use crate::{Ca, Cluster, Output, encodings, new_key};

/// A client request whose key we have.
pub struct Asked {
    /// The CSR's name.
    pub name: String,
    node: String,
    key: KeyPair,
}

/// A node's certificate and its key.
#[derive(Clone)]
pub struct NodeKey {
    /// The certificate's fingerprint.
    pub fingerprint: Fingerprint,
    /// The path of a kubeconfig with it.
    pub kubeconfig: String,
    /// The name that it is for.
    pub node: String,
    certificate: Vec<u8>,
    key: String,
}

fn subject(node: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    params
}

impl Asked {
    async fn by(csr: Csr, file: impl AsyncFnOnce(Csr) -> String) -> Self {
        let (node, key) = (csr::node_name(&csr.clone().build()).unwrap().to_string(), new_key());
        let name = file(csr.request(subject(&node).serialize_request(&key).unwrap().pem().unwrap())).await;
        Self { name, node, key }
    }

    /// Waits for its certificate.
    pub async fn collect(self, cluster: &Cluster) -> NodeKey {
        let certificate = pem::parse(csr::certificate(&cluster.issued(&self.name).await).unwrap()).unwrap();
        NodeKey::new(cluster, &self.node, certificate.into_contents(), self.key.serialize_pem())
    }
}

impl NodeKey {
    fn new(cluster: &Cluster, node: &str, certificate: Vec<u8>, key: String) -> Self {
        let mut config: Value = std::fs::read_to_string(&cluster.admin_kubeconfig).unwrap().parse().unwrap();
        config["users"][0]["user"] = json!({
            "client-certificate-data": BASE64_STANDARD.encode(Pem::new("CERTIFICATE", &*certificate).to_string()),
            "client-key-data": BASE64_STANDARD.encode(&key),
        });
        let fingerprint = Fingerprint::of(&certificate);
        let kubeconfig = cluster.scratch.write(&format!("{fingerprint}.kubeconfig"), config.to_string());
        Self { fingerprint, kubeconfig, node: node.to_owned(), certificate, key }
    }

    /// One that `ca` signs outside the CSR API.
    pub fn signed_by_hand(cluster: &Cluster, ca: &Ca, node: &str) -> Self {
        let key = new_key();
        let certificate = pem::parse(ca.sign(&subject(node), &key)).unwrap();
        Self::new(cluster, node, certificate.into_contents(), key.serialize_pem())
    }

    /// One that the cluster's own CA signs outside the CSR API.
    pub fn of_cluster(cluster: &Cluster, node: &str) -> Self {
        let own = KeyPair::from_pem(&std::fs::read_to_string(cluster.scratch.path("ca.key")).unwrap()).unwrap();
        let (key, issuer) = (new_key(), Issuer::from_ca_cert_pem(&cluster.ca, own).unwrap());
        Self::new(cluster, node, subject(node).signed_by(&key, &issuer).unwrap().der().to_vec(), key.serialize_pem())
    }

    /// The same certificate in each other encoding that the API server takes. Only kubectl will send them all.
    pub fn encoded_anew(&self, cluster: &Cluster) -> Vec<Self> {
        let each = encodings::others(&self.certificate).into_iter();
        each.map(|certificate| Self::new(cluster, &self.node, certificate, self.key.clone())).collect()
    }

    /// Runs kubectl with it.
    pub async fn kubectl(&self, cluster: &Cluster, arguments: &str) -> Output {
        cluster.kubectl(&format!("{arguments} --kubeconfig {}", self.kubeconfig)).await
    }

    /// Writes a Node of its name as a kubelet of this version would send it, and returns the path.
    pub fn node_file(&self, cluster: &Cluster, version: &str) -> String {
        let mut node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.node}});
        node["status"] = Cluster::readiness(true);
        node["status"]["nodeInfo"] = json!({"kubeletVersion": version});
        node["status"]["allocatable"] = json!({"pods": "110"});
        cluster.scratch.write(&format!("{:016x}.json", fastrand::u64(..)), node.to_string())
    }

    /// Tries once to create its Node, Ready.
    pub async fn register(&self, cluster: &Cluster) -> Output {
        self.kubectl(cluster, &format!("create --raw /api/v1/nodes -f {}", self.node_file(cluster, "v1.34.3"))).await
    }

    /// A client that authenticates with it.
    pub async fn client(&self) -> Client {
        Cluster::client(&self.kubeconfig).await
    }

    /// Files a CSR, whose requester the API server replaces with this certificate's, and returns its name.
    pub async fn file(&self, csr: Csr) -> String {
        let csrs = Api::<CertificateSigningRequest>::all(self.client().await);
        csrs.create(&Default::default(), &csr.build()).await.unwrap().name_any()
    }

    /// Asks for the next certificate.
    pub async fn renew(&self) -> Asked {
        Asked::by(Csr::renewal(&self.node), async |csr| self.file(csr).await).await
    }
}

impl Cluster {
    /// Files a bootstrap, with a key that we keep.
    pub async fn ask_to_join(&self, bootstrap: Csr) -> Asked {
        Asked::by(bootstrap, async |csr| self.file(csr).await).await
    }

    /// Sees a bootstrap through, and makes its Node Ready.
    pub async fn join(&self, bootstrap: Csr) -> NodeKey {
        let key = self.ask_to_join(bootstrap).await.collect(self).await;
        self.kubectl_ok(&format!("delete node {} --ignore-not-found", key.node)).await;
        self.add_node(&key.node, Self::readiness(true)).await;
        key
    }
}
