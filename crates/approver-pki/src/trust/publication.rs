//! What to publish.

use approver_core::text::quote;
use jiff::Timestamp;
use serde::Deserialize;

use crate::{Certificate, Error};

/// Certificates that are each a CA.
///
/// Those that are deserialized may have expired, so that a config does not go bad with time. They are not published.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Authorities(pub(super) Vec<Certificate>);

impl Authorities {
    /// Adds every certificate in PEM text. Refuses a private key, a leaf and an expired CA.
    pub fn add_pem(&mut self, text: &str) -> Result<(), Error> {
        let more = Self::try_from(text.to_owned())?;
        if let Some(expired) = more.expired(Timestamp::now()).next() {
            return Err(Error::refusal("Expired", expired));
        }
        self.0.extend(more.0);
        Ok(())
    }

    fn expired(&self, now: Timestamp) -> impl Iterator<Item = String> {
        let expired = self.0.iter().filter(move |certificate| certificate.not_after <= now);
        expired.map(|certificate| format!("{} expired at {}", quote(certificate.subject()), certificate.not_after))
    }
}

impl TryFrom<String> for Authorities {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        let certificates = Certificate::from_pem(text.as_bytes())?;
        if let Some(leaf) = certificates.iter().find(|certificate| !certificate.is_ca) {
            let subject = quote(leaf.subject());
            return Err(Error::refusal(
                "NotACa",
                format!("{subject} is not a CA; give the certificate that signed it"),
            ));
        }
        Ok(Self(certificates))
    }
}

/// CAs and header names to merge in: the `trust` section of `pki`'s config file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Publication {
    /// CAs whose certificates name a user.
    pub client_ca: Authorities,
    /// CAs whose certificates may speak for any user, through the headers below.
    pub front_proxy_ca: Authorities,
    /// Headers that carry the username.
    pub username_headers: Vec<String>,
    /// Headers that carry groups.
    pub group_headers: Vec<String>,
    /// Headers that carry the user's uid.
    pub uid_headers: Vec<String>,
    /// Prefixes of headers that carry extras.
    pub extra_headers_prefix: Vec<String>,
    /// Common names that a front proxy may have. An empty list asks for any name to pass.
    pub allowed_names: Option<Vec<String>>,
    /// Lets the allowed names go from any to some, or back.
    pub force: bool,
}

impl Publication {
    /// Whether there is nothing to publish.
    pub fn is_empty(&self) -> bool {
        self.client_ca.0.is_empty() && self.front_proxy_ca.0.is_empty() && !self.has_lists()
    }

    /// A line for each CA that has expired by `now`.
    pub fn warnings(&self, now: Timestamp) -> Vec<String> {
        let expired = self.client_ca.expired(now).chain(self.front_proxy_ca.expired(now));
        expired.map(|which| format!("the CA {which}, and is not published; take it out of the config")).collect()
    }

    pub(super) fn has_lists(&self) -> bool {
        self.allowed_names.is_some() || self.lists().iter().any(|list| !list.is_empty())
    }

    /// In the order of `LIST_KEYS`.
    pub(super) fn lists(&self) -> [&[String]; 5] {
        [
            &self.username_headers,
            &self.group_headers,
            &self.uid_headers,
            &self.extra_headers_prefix,
            self.allowed_names.as_deref().unwrap_or_default(),
        ]
    }
}
