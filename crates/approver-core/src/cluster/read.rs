//! One object of an answer, parsed alone.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::text::{printable, quote};

/// One object, or why it could not be read. That is no reason to leave the others unread.
pub type Read<T> = Result<T, Unreadable>;

/// An object that does not parse.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{} cannot be read: {cause}", quote(&identity.name))]
pub struct Unreadable {
    /// Which one it is.
    pub identity: Identity,
    cause: String,
}

/// The part of an object that the API server writes, and that always parses.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    /// Its name.
    pub name: String,
    /// Its namespace, if it has one.
    pub namespace: String,
    /// Its uid.
    pub uid: String,
    /// Its version.
    pub resource_version: String,
}

#[derive(Deserialize)]
pub(super) struct Header {
    #[serde(default)]
    pub(super) metadata: Identity,
}

impl Header {
    pub(super) fn unreadable(self, cause: &serde_json::Error) -> Unreadable {
        Unreadable { identity: self.metadata, cause: printable(&cause.to_string(), 200) }
    }
}

/// Fails only if `text` is not an object at all.
pub(super) fn read<T: DeserializeOwned>(text: &str) -> serde_json::Result<(Identity, Read<T>)> {
    let header: Header = serde_json::from_str(text)?;
    Ok((header.metadata.clone(), serde_json::from_str(text).map_err(|cause| header.unreadable(&cause))))
}
