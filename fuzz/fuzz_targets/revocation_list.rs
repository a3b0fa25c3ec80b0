//! The revocation list: however it has been edited, a write loses none of its names, and puts only names into CEL.
//!
//! The input's lines are a name to revoke, the reason, that name's stored note, and the stored expressions.

#![no_main]

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::{Arc, LazyLock, Mutex};

use approver_core::NodeName;
use approver_core::identity::{Note, Revocation, RevocationList};
use http::{Method, Request, Response};
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

const POLICIES: &str = "validatingadmissionpolicies";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

/// The one object of each resource.
type Store = Arc<Mutex<HashMap<String, Vec<u8>>>>;

async fn answer(store: Store, request: Request<Body>) -> Result<Response<Body>, Infallible> {
    let (head, body) = request.into_parts();
    let (resource, body) = (head.uri.path().split('/').nth(4).unwrap(), body.collect_bytes().await.unwrap());
    let mut store = store.lock().unwrap();
    let found = match head.method {
        Method::GET => store.get(resource).cloned(),
        Method::DELETE => store.remove(resource),
        _ => Some(store.entry(resource.to_owned()).insert_entry(body.into()).get().clone()),
    };
    let (status, body) = found.map_or((404, br#"{"code": 404}"#.into()), |body| (200, body));
    Ok(Response::builder().status(status).body(body.into()).unwrap())
}

async fn names(list: &RevocationList) -> BTreeSet<NodeName> {
    list.entries().await.unwrap().into_iter().map(|entry| entry.node).collect()
}

async fn check(node: NodeName, reason: &str, stored_note: &str, expressions: &[&str]) {
    let policy = json!({
        "metadata": {"name": RevocationList::POLICY, "annotations": {format!("{node}/revoked"): stored_note}},
        "spec": {"validations": Vec::from_iter(expressions.iter().map(|it| json!({"expression": it})))},
    });
    let store = Store::new(Mutex::new([(POLICIES.to_owned(), policy.to_string().into())].into()));
    let served = store.clone();
    let list = RevocationList::of(&Client::new(tower::service_fn(move |it| answer(served.clone(), it)), "default"));
    let (mut expected, mut note) = (names(&list).await, Note::default());

    note.reason = reason.to_owned();
    list.add(&[Revocation::new(node.clone(), note)]).await.unwrap();
    expected.insert(node.clone());
    let entries = list.entries().await.unwrap();
    assert!(list.is_intact().await.unwrap() && entries.iter().map(|it| &it.node).eq(&expected));
    let kept = entries.iter().find(|it| it.node == node).unwrap().note.as_ref().unwrap();
    assert!(reason.is_empty() || reason.starts_with(&kept.reason));

    let written: Value = serde_json::from_slice(&store.lock().unwrap()[POLICIES]).unwrap();
    for validation in written["spec"]["validations"].as_array().unwrap() {
        let users = validation["expression"].as_str().unwrap().strip_prefix("!(request.userInfo.username in ['");
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.:".contains(&byte);
        assert!(users.unwrap().strip_suffix("'])").unwrap().split("', '").all(|user| user.bytes().all(is_plain)));
    }

    list.remove(&node, None).await.unwrap();
    expected.remove(&node);
    assert_eq!(names(&list).await, expected);
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let [node, reason, note, expressions @ ..] = &Vec::from_iter(text.lines())[..]
        && let Ok(node) = node.parse()
    {
        RUNTIME.block_on(check(node, reason, note, expressions));
    }
});
