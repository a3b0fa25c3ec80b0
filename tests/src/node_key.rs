//! A node's real client certificate, and requests that are made with it.

use approver_core::csr::{self, CertificateSigningRequest};
use approver_core::identity::Fingerprint;
use approver_core::testing::Csr;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::{Api, Client, ResourceExt};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};

use crate::{Cluster, new_key};

/// A client request whose key we have.
pub struct Asked {
    /// The CSR's name.
    pub name: String,
    node: String,
    key: KeyPair,
}

/// A client that authenticates with a node's certificate.
pub struct NodeKey {
    /// The certificate's fingerprint.
    pub fingerprint: Fingerprint,
    /// The path of a kubeconfig with it.
    pub kubeconfig: String,
    node: String,
    client: Client,
}

impl Asked {
    async fn by(csr: Csr, file: impl AsyncFnOnce(Csr) -> String) -> Self {
        let (node, key) = (csr::node_name(&csr.clone().build()).unwrap().to_string(), new_key());
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
        let name = file(csr.request(params.serialize_request(&key).unwrap().pem().unwrap())).await;
        Self { name, node, key }
    }

    /// Waits for its certificate.
    pub async fn collect(self, cluster: &Cluster) -> NodeKey {
        let issued = cluster.issued(&self.name).await;
        let certificate = csr::certificate(&issued).unwrap();
        let mut config: Value = std::fs::read_to_string(&cluster.admin_kubeconfig).unwrap().parse().unwrap();
        config["users"][0]["user"] = json!({
            "client-certificate-data": BASE64_STANDARD.encode(certificate),
            "client-key-data": BASE64_STANDARD.encode(self.key.serialize_pem()),
        });
        let kubeconfig = cluster.scratch.write(&format!("{}.kubeconfig", self.name), config.to_string());
        let fingerprint = Fingerprint::of(pem::parse(certificate).unwrap().contents());
        NodeKey { fingerprint, client: Cluster::client(&kubeconfig).await, kubeconfig, node: self.node }
    }
}

impl NodeKey {
    /// Files a CSR, whose requester the API server replaces with this certificate's, and returns its name.
    pub async fn file(&self, csr: Csr) -> String {
        let csrs = Api::<CertificateSigningRequest>::all(self.client.clone());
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
