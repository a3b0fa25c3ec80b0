//! Making and reading the objects that tests are about.

use approver_core::gate::Registration;
use k8s_openapi::api::rbac::v1::Role;
use std::fmt::Debug;

use approver_core::csr::{self, CertificateSigningRequest, State};
use approver_core::testing::Csr;
use futures::{StreamExt, stream};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::{Event, Node, Secret, ServiceAccount};
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Cluster, eventually};

async fn create<K: Resource + Clone + Debug + Serialize + DeserializeOwned>(api: Api<K>, object: Value) {
    api.create(&PostParams::default(), &serde_json::from_value(object).unwrap()).await.unwrap();
}

impl Cluster {
    /// The CSRs, as the admin.
    pub fn csrs(&self) -> Api<CertificateSigningRequest> {
        Api::all(self.admin.clone())
    }

    /// Every CSR, as it is now.
    pub async fn all_csrs(&self) -> Vec<CertificateSigningRequest> {
        self.csrs().list(&ListParams::default()).await.expect("the CSRs can be listed").items
    }

    /// Files a CSR by impersonating its requester, and returns its name.
    pub async fn file(&self, csr: Csr) -> String {
        self.try_file(csr).await.unwrap().name_any()
    }

    /// The same, for a CSR that the API server may refuse.
    pub async fn try_file(&self, csr: Csr) -> kube::Result<CertificateSigningRequest> {
        self.admin.request(Self::filing(csr, json!({}))).await
    }

    /// Files a CSR with more metadata, which may be of a kind that our own types cannot read.
    pub async fn file_with(&self, csr: Csr, metadata: Value) {
        self.admin.request_text(Self::filing(csr, metadata)).await.unwrap();
    }

    fn filing(csr: Csr, metadata: Value) -> http::Request<Vec<u8>> {
        let csr = csr.build();
        let mut request = http::Request::post(CertificateSigningRequest::url_path(&(), None))
            .header("Content-Type", "application/json")
            .header("Impersonate-User", csr.spec.username.as_deref().unwrap());
        for group in csr.spec.groups.iter().flatten() {
            request = request.header("Impersonate-Group", group);
        }
        for (key, values) in csr.spec.extra.iter().flatten() {
            for value in values {
                request = request.header(format!("Impersonate-Extra-{}", key.replace('/', "%2F")), value);
            }
        }
        let mut body = json!(csr);
        body["metadata"].as_object_mut().unwrap().extend(metadata.as_object().unwrap().clone());
        request.body(body.to_string().into_bytes()).unwrap()
    }

    /// Files many CSRs at once, and returns their names.
    pub async fn file_all(&self, csrs: impl IntoIterator<Item = Csr>) -> Vec<String> {
        stream::iter(csrs).map(|csr| self.file(csr)).buffered(16).collect().await
    }

    /// How far a CSR has come.
    pub async fn state(&self, name: &str) -> State {
        State::of(&self.csrs().get(name).await.unwrap())
    }

    /// Waits for a CSR to be issued, and returns it.
    pub async fn issued(&self, name: &str) -> CertificateSigningRequest {
        let fetch = async || self.csrs().get(name).await.ok().filter(|csr| State::of(csr) == State::Issued);
        eventually(&format!("{name} to be issued"), fetch).await
    }

    /// The Events about the object with this name, in any namespace.
    pub async fn events(&self, name: &str) -> Vec<Event> {
        let about = ListParams::default().fields(&format!("involvedObject.name={name}"));
        Api::all(self.admin.clone()).list(&about).await.unwrap().items
    }

    /// Waits for the Event that says that a CSR was approved against the rules.
    pub async fn violation(&self, name: &str) -> Event {
        let is_it = |event: &Event| event.reason.as_deref() == Some("AuditViolation");
        eventually("the violation", async || self.events(name).await.into_iter().find(is_it)).await
    }

    /// Waits for a CSR to be issued, denied or held, and returns that with its reason, as in
    /// `Denied SanNotOwned`, and the message.
    pub async fn fate(&self, name: &str) -> (String, String) {
        eventually(&format!("the fate of {name}"), async || {
            let csr = self.csrs().get(name).await.unwrap();
            let (reason, message) = match State::of(&csr) {
                State::Approved => return None,
                State::Pending => {
                    // The Event of a verdict comes after its write, so only a hold's finds it pending.
                    let event = self.events(name).await.pop()?;
                    (self.state(name).await == State::Pending).then_some((event.reason, event.message))?
                }
                _ => {
                    let condition =
                        ["Failed", "Denied", "Approved"].iter().find_map(|type_| csr::condition(&csr, type_))?;
                    (condition.reason.clone(), condition.message.clone())
                }
            };
            Some((format!("{} {}", State::of(&csr), reason?), message?))
        })
        .await
    }

    /// Files a CSR and returns the first part of its [`fate`](Self::fate).
    pub async fn ask(&self, csr: Csr) -> String {
        self.fate(&self.file(csr).await).await.0
    }

    /// Creates a Node with this status.
    pub async fn add_node(&self, name: &str, status: Value) {
        create(Api::<Node>::all(self.admin.clone()), json!({"metadata": {"name": name}, "status": status})).await;
    }

    /// The names that have a ticket to register.
    pub async fn tickets(&self) -> Vec<String> {
        let role = Api::<Role>::namespaced(self.admin.clone(), "kube-system").get(Registration::ROLE).await.unwrap();
        role.rules.into_iter().flatten().flat_map(|rule| rule.resource_names.unwrap()).collect()
    }

    /// Waits until a name has a ticket, or has none.
    pub async fn ticket_is(&self, node: &str, is_there: bool) {
        let is_so = async || (self.tickets().await.iter().any(|it| it == node) == is_there).then_some(());
        eventually(&format!("it to be {is_there} that {node} has a ticket"), is_so).await;
    }

    /// Whether a Node has the taint of a machine that has ended.
    pub async fn is_tainted(&self, node: &str) -> bool {
        let taints = Api::<Node>::all(self.admin.clone()).get(node).await.unwrap().spec.unwrap_or_default().taints;
        taints.iter().flatten().any(|it| (&*it.key, &*it.effect) == ("kube-approver.io/machine-gone", "NoSchedule"))
    }

    /// The status of a Node that is Ready, or is not.
    pub fn readiness(ready: bool) -> Value {
        let status = if ready { "True" } else { "False" };
        json!({"conditions": [{"type": "Ready", "status": status, "lastHeartbeatTime": jiff::Timestamp::now()}]})
    }

    /// The status of a Ready Node that reports these names and addresses.
    pub fn reporting(addresses: &[&str]) -> Value {
        let mut status = Self::readiness(true);
        status["addresses"] = addresses.iter().map(|it| json!({"type": "InternalIP", "address": it})).collect();
        status
    }

    /// Merges into a Node's status.
    pub async fn patch_node(&self, name: &str, status: Value) {
        let patch = Patch::Merge(json!({"status": status}));
        Api::<Node>::all(self.admin.clone()).patch_status(name, &PatchParams::default(), &patch).await.unwrap();
    }

    /// Creates a real bootstrap token: one for this instance, or else a shared one.
    pub async fn bootstrap_token(&self, instance: Option<&str>) -> String {
        let (id, secret) = (format!("{:06x}", fastrand::u32(..1 << 24)), format!("{:016x}", fastrand::u64(..)));
        let group = instance.map_or("kubeadm:default-node-token".to_owned(), |id| format!("instance:{id}"));
        let token = json!({
            "metadata": {"name": format!("bootstrap-token-{id}")},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "token-id": id,
                "token-secret": secret,
                "usage-bootstrap-authentication": "true",
                "auth-extra-groups": format!("system:bootstrappers:{group}"),
            },
        });
        create(Api::<Secret>::namespaced(self.admin.clone(), "kube-system"), token).await;
        format!("{id}.{secret}")
    }

    /// Binds the right by which the built-in approver approves bootstraps, as kubeadm does.
    pub async fn let_built_in_approve(&self, binding: &str) {
        let role = "system:certificates.k8s.io:certificatesigningrequests:nodeclient";
        self.kubectl_ok(&format!(
            "create clusterrolebinding {binding} --clusterrole {role} --group system:bootstrappers"
        ))
        .await;
    }

    /// A token of a service account in `kube-system`.
    pub async fn account_token(&self, account: &str) -> String {
        let accounts = Api::<ServiceAccount>::namespaced(self.admin.clone(), "kube-system");
        let request = accounts.create_token_request(account, &PostParams::default(), &TokenRequest::default()).await;
        serde_json::to_value(request.unwrap()).unwrap()["status"]["token"].as_str().unwrap().to_owned()
    }

    /// The path of a kubeconfig for that service account.
    pub async fn account_kubeconfig(&self, account: &str) -> String {
        self.kubeconfig(self.port, &self.account_token(account).await)
    }
}
