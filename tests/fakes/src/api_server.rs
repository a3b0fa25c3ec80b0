//! An API server in memory, behind a real `kube::Client`. It opens no socket, so time can be paused.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use approver_core::cluster::Server;
use axum::body::Body;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use futures::stream;
use kube::{Client, Config};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

pub const CSRS: &str = "certificatesigningrequests";
pub const NODES: &str = "nodes";
pub const EVENTS: &str = "events";
pub const RECORDS: &str = "nodeidentities";
pub const POLICIES: &str = "validatingadmissionpolicies";
pub const BINDINGS: &str = "validatingadmissionpolicybindings";
pub const CONFIG_MAPS: &str = "configmaps";
pub const LEASES: &str = "leases";
pub const ENDPOINTS: &str = "endpointslices";
pub const ROLES: &str = "roles";
const OTHERS: [&str; 10] = [
    "rolebindings",
    "customresourcedefinitions",
    "clusters",
    "machines",
    "kubeadmconfigs",
    "kubeadmconfigtemplates",
    "kubeadmcontrolplanes",
    "secrets",
    "usercredentials",
    "enrollments",
];
/// In place of a fault's verb.
pub const ANY: &str = "any";
/// The version of a list that went on after its own had expired.
const FRESH: &str = "fresh";

/// What goes wrong with the calls of one verb on one resource.
#[derive(Clone, Copy)]
pub enum Fault {
    Status(u16),
    /// By the admission policy of this name.
    Refused(&'static str),
    RetryAfter(u32),
    Slow(Duration),
    /// The answer stops halfway through, and says that that was all.
    EndsEarly,
    /// Each page after a list's first gets this status. With 410 it has a token to go on with.
    LaterPages(u16),
}

#[derive(Default)]
pub struct Store {
    objects: Backup,
    /// Every change. Its version is its place here, counted from one.
    pub history: Vec<(&'static str, &'static str, Value)>,
    /// When each verdict arrived, and for which CSR, whatever became of it.
    pub writes: Vec<(Instant, String)>,
    /// Of anything but the revocation list, the tickets and the reserved names.
    pub lists: usize,
}

pub type Backup = BTreeMap<(&'static str, String), Value>;

impl Store {
    pub fn backup(&self) -> Backup {
        self.objects.clone()
    }

    /// No watch hears of this, so stop the controllers first.
    pub fn restore(&mut self, backup: &Backup) {
        self.objects = backup.clone();
    }

    pub fn put(&mut self, resource: &'static str, mut object: Value) -> Value {
        object["metadata"]["resourceVersion"] = (self.history.len() + 1).to_string().into();
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        let change = if self.objects.insert((resource, name), object.clone()).is_some() { "MODIFIED" } else { "ADDED" };
        self.history.push((resource, change, object.clone()));
        object
    }

    pub fn delete(&mut self, resource: &'static str, name: &str) -> Value {
        let mut object = self.objects.remove(&(resource, name.to_owned())).unwrap();
        object["metadata"]["resourceVersion"] = (self.history.len() + 1).to_string().into();
        self.history.push((resource, "DELETED", object.clone()));
        object
    }

    /// Tells the watches on a resource that their version has expired.
    pub fn expire(&mut self, resource: &'static str) {
        self.history.push((resource, "ERROR", json!({"code": 410})));
    }

    pub fn get(&self, resource: &'static str, name: &str) -> Option<Value> {
        self.objects.get(&(resource, name.to_owned())).cloned()
    }

    pub fn all(&self, resource: &'static str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |((own, _), _)| *own == resource).map(|(_, object)| object)
    }
}

#[derive(Clone, Default)]
pub struct ApiServer {
    store: Arc<Mutex<Store>>,
    changed: watch::Sender<()>,
    faults: Arc<Mutex<HashMap<(&'static str, &'static str), Fault>>>,
    calls: Arc<Mutex<HashMap<(&'static str, &'static str), usize>>>,
    /// Watches that were opened before this say nothing more, and never end.
    silenced: Arc<Mutex<Option<Instant>>>,
    hook: Arc<Mutex<Option<Box<Hook>>>>,
}

type Hook = dyn FnMut(&mut Store, &str, &str, &str) + Send;

impl ApiServer {
    pub fn client(&self) -> Client {
        // Over plain HTTP nobody asks for its certificate.
        let (server, own) = (self.clone(), Server::of(&Config::new(Uri::from_static("http://127.0.0.1:1"))));
        let answer = async move |method, uri, body| (Extension(own), server.answer(method, uri, body).await);
        Client::new(Router::new().fallback(answer), "default")
    }

    /// Another link to the same store, with faults of its own.
    pub fn other_link(&self) -> Self {
        Self { store: self.store.clone(), changed: self.changed.clone(), ..Default::default() }
    }

    /// The watches look again once the test yields.
    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.changed.send_replace(());
        self.store.lock()
    }

    /// Has `hook` called with the verb, resource and name of each call, once its answer is ready.
    pub fn after_each_call(&self, hook: impl FnMut(&mut Store, &str, &str, &str) + Send + 'static) {
        *self.hook.lock() = Some(Box::new(hook));
    }

    /// In place of a resource, any other part of a path will do.
    pub fn fail(&self, verb: &'static str, resource: &'static str, fault: Fault) {
        self.faults.lock().insert((verb, resource), fault);
    }

    /// How many there have been on this link, since this was last asked.
    pub fn take_calls(&self, verb: &'static str, resource: &'static str) -> usize {
        self.calls.lock().remove(&(verb, resource)).unwrap_or_default()
    }

    /// Makes changes of which no watch tells.
    pub fn quietly<T>(&self, change: impl FnOnce() -> T) -> T {
        let before = self.store().history.len();
        let changed = change();
        self.store().history.truncate(before);
        changed
    }

    pub fn recover(&self) {
        self.faults.lock().clear();
    }

    pub fn silence_open_watches(&self) {
        *self.silenced.lock() = Some(Instant::now());
    }

    /// One call, for whoever serves this on a socket.
    pub async fn answer(self, method: Method, uri: Uri, body: String) -> Response {
        let query: HashMap<String, String> =
            form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let known = [CSRS, NODES, EVENTS, LEASES, RECORDS, POLICIES, BINDINGS, CONFIG_MAPS, ENDPOINTS, ROLES];
        let Some(resource) = known.into_iter().chain(OTHERS).find(|it| uri.path().split('/').any(|part| part == *it))
        else {
            return status(404);
        };
        let name = uri.path().split('/').skip_while(|part| *part != resource).nth(1).unwrap_or_default();
        let verb = match method {
            Method::GET if query.contains_key("watch") => "watch",
            Method::GET if name.is_empty() => "list",
            Method::GET => "get",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ => "put",
        };
        if verb == "patch" && resource == CSRS {
            self.store.lock().writes.push((Instant::now(), name.to_owned()));
        }
        *self.calls.lock().entry((verb, resource)).or_default() += 1;
        let applies =
            |(own, part): &(&str, &str)| [verb, ANY].contains(own) && uri.path().split('/').any(|it| it == *part);
        let fault = self.faults.lock().iter().find(|(key, _)| applies(key)).map(|(_, fault)| *fault);
        let answer = self.clone().serve((verb, resource, name), query, body, fault).await;
        self.hook.lock().iter_mut().for_each(|hook| hook(&mut self.store(), verb, resource, name));
        answer
    }

    async fn serve(
        self,
        (verb, resource, name): (&str, &'static str, &str),
        query: HashMap<String, String>,
        body: String,
        fault: Option<Fault>,
    ) -> Response {
        match fault {
            Some(Fault::Status(code)) => return status(code),
            Some(Fault::Refused(policy)) => {
                let status = json!({"code": 403, "message": format!("ValidatingAdmissionPolicy '{policy}' denied it")});
                return (StatusCode::FORBIDDEN, status.to_string()).into_response();
            }
            Some(Fault::RetryAfter(seconds)) => return ([("Retry-After", seconds)], status(429)).into_response(),
            Some(Fault::Slow(delay)) => sleep(delay).await,
            Some(Fault::LaterPages(code))
                if let Some((version, after)) = query.get("continue").and_then(|token| token.split_once('/'))
                    && version != FRESH =>
            {
                let fresh = (code == 410).then(|| format!("{FRESH}/{after}"));
                let status = json!({"code": code, "message": "as arranged", "metadata": {"continue": fresh}});
                return (StatusCode::from_u16(code).unwrap(), status.to_string()).into_response();
            }
            Some(Fault::EndsEarly | Fault::LaterPages(_)) | None => {}
        }
        let ends_early = matches!(fault, Some(Fault::EndsEarly));
        match verb {
            "watch" => self.watch(resource, query, ends_early),
            "list" => cut(self.list(resource, &query), ends_early).into_response(),
            "get" => {
                self.store.lock().get(resource, name).map_or_else(|| status(404), |it| it.to_string().into_response())
            }
            "delete" if self.store.lock().get(resource, name).is_none() => status(404),
            "delete" => self.store().delete(resource, name).to_string().into_response(),
            "patch" if resource == RECORDS => self.merge(RECORDS, name, "spec", &body),
            "patch" if resource == CONFIG_MAPS => self.merge(CONFIG_MAPS, name, "data", &body),
            _ if query.contains_key("dryRun") => body.into_response(),
            "patch" if resource == NODES && body.starts_with('[') => self.retaint(name, &body.parse().unwrap()),
            "patch" if resource == NODES => self.relabel(name, serde_json::from_str(&body).unwrap()),
            _ => self.write(resource, name, serde_json::from_str(&body).unwrap()),
        }
    }

    fn list(&self, resource: &'static str, query: &HashMap<String, String>) -> String {
        let mut store = self.store.lock();
        let now = store.history.len().to_string();
        store.lists +=
            usize::from(!query.contains_key("continue") && ![POLICIES, ENDPOINTS, ROLES].contains(&resource));
        let (version, after) = query.get("continue").map_or((&*now, ""), |token| token.split_once('/').unwrap());
        let limit = query.get("limit").map_or(usize::MAX, |limit| limit.parse().unwrap());
        let name = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
        let rest = store.all(resource).filter(|object| *name(object) > *after && is_selected(object, query));
        let items: Vec<&Value> = rest.take(limit).collect();
        let token = items.get(limit - 1).map(|last| format!("{version}/{}", name(last))).unwrap_or_default();
        json!({"metadata": {"resourceVersion": version, "continue": token}, "items": items}).to_string()
    }

    fn watch(self, resource: &'static str, query: HashMap<String, String>, ends_early: bool) -> Response {
        let seen = query["resourceVersion"].parse().unwrap();
        let end = Instant::now() + Duration::from_secs(query["timeoutSeconds"].parse().unwrap());
        let watch = Watch { server: self, resource, query, seen, opened: Instant::now(), end, ends_early };
        Body::from_stream(stream::unfold(watch, Watch::next_line)).into_response()
    }

    /// Patches the fields of one part of an object.
    fn merge(&self, resource: &'static str, name: &str, part: &str, patch: &str) -> Response {
        let (mut store, sent) = (self.store(), serde_json::from_str::<Value>(patch).unwrap());
        let Some(mut object) = store.get(resource, name) else { return status(404) };
        let fields = object[part].as_object_mut().unwrap();
        fields.extend(sent[part].as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        store.put(resource, object).to_string().into_response()
    }

    fn relabel(&self, name: &str, sent: Value) -> Response {
        let mut store = self.store();
        let Some(mut node) = store.get(NODES, name) else { return status(404) };
        if node["metadata"]["uid"] != sent["metadata"]["uid"] {
            return status(409);
        }
        let labels = node["metadata"]["labels"].as_object_mut().unwrap();
        labels.extend(sent["metadata"]["labels"].as_object().unwrap().clone());
        labels.retain(|_, value| !value.is_null());
        store.put(NODES, node).to_string().into_response()
    }

    /// Of a JSON patch, only the last step is taken. It adds a taint, or removes the last.
    fn retaint(&self, name: &str, patch: &Value) -> Response {
        let (mut store, step) = (self.store(), patch.as_array().unwrap().last().unwrap());
        let Some(mut node) = store.get(NODES, name) else { return status(404) };
        let mut taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
        match &step["value"] {
            Value::Null => _ = taints.pop(),
            added => taints.push(added.get(0).unwrap_or(added).clone()),
        }
        node["spec"]["taints"] = json!(taints);
        store.put(NODES, node).to_string().into_response()
    }

    fn write(&self, resource: &'static str, name: &str, mut sent: Value) -> Response {
        let mut store = self.store();
        if let Some(prefix) = sent["metadata"]["generateName"].as_str().filter(|_| sent["metadata"]["name"].is_null()) {
            sent["metadata"]["name"] = format!("{prefix}{}", store.history.len()).into();
        }
        let name = sent["metadata"]["name"].as_str().unwrap_or(name).to_owned();
        sent["metadata"]["name"] = json!(name);
        let object = match store.get(resource, &name) {
            None if sent["metadata"]["resourceVersion"].is_string() => return status(404),
            Some(stored) if stored["metadata"]["resourceVersion"] != sent["metadata"]["resourceVersion"] => {
                return status(409);
            }
            Some(mut stored) if resource == CSRS => {
                stored["status"] = sent["status"].clone();
                stored
            }
            Some(mut stored) if resource == ROLES && sent["kind"].is_null() => {
                stored["rules"] = sent["rules"].clone();
                stored
            }
            None if resource == CSRS => {
                sent["metadata"]["uid"] = format!("uid-{}", store.history.len()).into();
                sent
            }
            _ => sent,
        };
        store.put(resource, object).to_string().into_response()
    }
}

struct Watch {
    server: ApiServer,
    resource: &'static str,
    query: HashMap<String, String>,
    seen: usize,
    opened: Instant,
    end: Instant,
    ends_early: bool,
}

impl Watch {
    async fn next_line(mut self) -> Option<(Result<String, Infallible>, Self)> {
        let mut changed = self.server.changed.subscribe();
        loop {
            if self.server.silenced.lock().is_some_and(|at| self.opened <= at) {
                std::future::pending::<()>().await;
            }
            if Instant::now() >= self.end {
                return None;
            }
            let change = self.server.store.lock().history.get(self.seen).cloned();
            let Some((resource, change, object)) = change else {
                _ = timeout_at(self.end, changed.changed()).await;
                continue;
            };
            self.seen += 1;
            if resource == self.resource && is_selected(&object, &self.query) {
                if self.ends_early {
                    self.end = Instant::now();
                }
                return Some((
                    Ok(cut(format!("{}\n", json!({"type": change, "object": object})), self.ends_early)),
                    self,
                ));
            }
        }
    }
}

fn is_selected(object: &Value, query: &HashMap<String, String>) -> bool {
    let selector = query.get("fieldSelector").and_then(|fields| fields.split_once('='));
    selector.is_none_or(|(field, wanted)| field.split('.').fold(object, |it, key| &it[key]) == wanted)
}

fn cut(mut text: String, ends_early: bool) -> String {
    text.truncate(if ends_early { text.len() / 2 } else { text.len() });
    text
}

fn status(code: u16) -> Response {
    let reason = if code == 404 { "NotFound" } else { "" };
    let status = json!({"status": "Failure", "code": code, "reason": reason, "message": "as arranged"});
    (StatusCode::from_u16(code).unwrap(), status.to_string()).into_response()
}
