//! Kubernetes Events.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::core::Request;
use kube::{Client, Resource};
use serde_json::json;

use super::call::{ApiError, CALL_DEADLINE, send};

/// An Event that is still to be recorded.
#[derive(Debug)]
pub struct Notice {
    about: ObjectReference,
    component: &'static str,
    reason: String,
    message: String,
    is_warning: bool,
    is_once: bool,
}

impl Notice {
    /// A Normal Event about `object`, from the program `component`.
    pub fn new(component: &'static str, object: &impl Resource<DynamicType = ()>, reason: &str, message: &str) -> Self {
        Self::about(component, object.object_ref(&()), reason, message)
    }

    /// The same for an object that has no Rust type.
    pub fn about(component: &'static str, about: ObjectReference, reason: &str, message: &str) -> Self {
        let (reason, message) = (reason.to_owned(), message.to_owned());
        Self { about, component, reason, message, is_warning: false, is_once: false }
    }

    /// Makes it a Warning, or not.
    #[must_use]
    pub fn warning(self, is_warning: bool) -> Self {
        Self { is_warning, ..self }
    }

    /// Leaves one Event for its object and reason, from any number of replicas and restarts.
    pub(crate) fn once(self) -> Self {
        Self { is_once: true, ..self }
    }

    pub(crate) fn key(&self) -> String {
        format!("{}.{}", self.about.uid.as_deref().unwrap_or_default(), self.reason.to_lowercase())
    }

    /// About how much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        2 * size_of::<Self>() + self.about.name.as_ref().map_or(0, String::len) + self.message.len()
    }

    /// Creates the Event. That needs `create` on Events in the object's namespace, or in `default`.
    pub async fn record(&self, client: &Client) -> Result<(), ApiError> {
        let (now, kind) = (Some(Time(Timestamp::now())), self.about.kind.as_deref().unwrap_or_default());
        let name = self.is_once.then(|| self.key());
        let generate_name = name.is_none().then(|| format!("{}-", kind.to_lowercase()));
        let event = Event {
            metadata: ObjectMeta { name, generate_name, ..Default::default() },
            involved_object: self.about.clone(),
            type_: Some(if self.is_warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(self.reason.clone()),
            message: Some(self.message.clone()),
            source: Some(EventSource { component: Some(self.component.to_owned()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Default::default()
        };
        // The API server wants Events about objects that have no namespace in `default`.
        let events = Request::new(Event::url_path(&(), self.about.namespace.as_deref().or(Some("default"))));
        let request = events.create(&PostParams::default(), json!(event).to_string().into_bytes());
        match send(client, CALL_DEADLINE, "record an Event", request).await {
            Err(error) if self.is_once && error.is_conflict() => Ok(()),
            recorded => recorded,
        }
    }
}
