//! The readers of lists and watches: no answer panics them, loses an object, or reads differently for how it is chunked.
//!
//! The input is the body of a list. After a zero byte comes that of the watch which follows it.

#![no_main]

use std::convert::Infallible;
use std::fmt::Debug;
use std::sync::LazyLock;

use approver_core::cluster::{Event, Objects, SlimCsr, SlimNode, Watch, WatchStatus};
use approver_core::identity::NodeIdentity;
use bytes::Bytes;
use futures::stream;
use http_body::Frame;
use http_body_util::StreamBody;
use kube::Client;
use kube::client::Body;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().start_paused(true).build().unwrap());

/// What a plain JSON parser makes of it.
#[derive(Deserialize)]
struct List {
    items: Vec<IgnoredAny>,
}

fn server(list: &[u8], watch: &[u8], chunk: usize) -> Client {
    let [list, watch] = [list, watch].map(Bytes::copy_from_slice);
    let answer = move |request: http::Request<Body>| {
        let query = request.uri().query().unwrap_or_default();
        let body: &[u8] = match (query.contains("&continue="), query.contains("watch=true")) {
            (true, _) => br#"{"items": []}"#,
            (_, true) => &watch,
            _ => &list,
        };
        let frames = Vec::from_iter(body.chunks(chunk).map(Bytes::copy_from_slice).map(Frame::data));
        let body = StreamBody::new(stream::iter(frames.into_iter().map(Ok::<_, Infallible>)));
        std::future::ready(Ok::<_, Infallible>(http::Response::new(body)))
    };
    Client::new(tower::service_fn(answer), "default")
}

/// The events up to the first error, which the end of the watch's body is at the latest.
async fn events<T: DeserializeOwned + Debug>(client: Client) -> Vec<String> {
    let (objects, mut seen) = (Objects::<T>::at(client, "/objects".to_owned()), Vec::new());
    let take = |event| match event {
        Event::Listing | Event::Synced => {}
        // Its cause has a position in the buffer.
        Event::Listed(read) => seen.push(format!("{:?}", read.map_err(|it| it.identity))),
        event => seen.push(format!("{event:?}")),
    };
    let error = Watch::new(objects, &WatchStatus::new("objects")).until(|_| true, take).await;
    assert!(error.to_string().bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{error}");
    seen
}

async fn check<T: DeserializeOwned + Debug>(list: &[u8], watch: &[u8]) {
    let whole = events::<T>(server(list, watch, usize::MAX)).await;
    assert_eq!(events::<T>(server(list, watch, 1 + list.len() % 61)).await, whole);
    if let Some(listed) = whole.iter().position(|event| event == "ListEnded")
        && let Ok(List { items }) = serde_json::from_slice(list)
    {
        assert_eq!(listed, items.len());
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut bodies = data.splitn(2, |byte| *byte == 0);
    let (list, watch) = (bodies.next().unwrap_or_default(), bodies.next().unwrap_or_default());
    RUNTIME.block_on(async {
        check::<SlimCsr>(list, watch).await;
        check::<SlimNode>(list, watch).await;
        check::<NodeIdentity>(list, watch).await;
    });
});
