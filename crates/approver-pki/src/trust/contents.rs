//! The ConfigMap's meaning, and the rules for changing it. No I/O.

use std::collections::BTreeSet;

use approver_core::text::quote;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;

use super::Publication;
use crate::certificate::bundle;
use crate::{Certificate, Error};

/// A JSON array of `<data key>=<fingerprint or name>`. The API server erases unknown data keys.
const ADDED: &str = "kube-approver.io/published";
const LIST_KEYS: [&str; 5] = [
    "requestheader-username-headers",
    "requestheader-group-headers",
    "requestheader-uid-headers",
    "requestheader-extra-headers-prefix",
    "requestheader-allowed-names",
];
const ALLOWED_NAMES: usize = 4;
/// The API server drops a certificate this long after its expiry.
const EXPIRY_GRACE: SignedDuration = SignedDuration::from_mins(5);

/// What a CA is trusted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Its certificates name a user.
    Client,
    /// Its certificates may speak for any user.
    FrontProxy,
}

impl Role {
    const ALL: [Self; 2] = [Self::Client, Self::FrontProxy];

    /// `client` or `front-proxy`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::FrontProxy => "front-proxy",
        }
    }

    fn key(self) -> &'static str {
        match self {
            Self::Client => "client-ca-file",
            Self::FrontProxy => "requestheader-client-ca-file",
        }
    }

    fn entry(self, certificate: &Certificate) -> String {
        format!("{}={}", self.key(), certificate.fingerprint())
    }
}

/// One published CA.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrustedCa {
    /// What it is trusted for.
    pub role: Role,
    /// Its certificate.
    pub certificate: Certificate,
    /// Whether kube-approver added it.
    pub added_by_us: bool,
}

#[derive(Clone, Default)]
pub(super) struct Contents {
    /// By role.
    bundles: [Vec<Certificate>; 2],
    /// In the order of `LIST_KEYS`.
    lists: [Vec<String>; 5],
    added: BTreeSet<String>,
}

impl Contents {
    pub(super) fn read(config_map: &ConfigMap) -> Result<Self, Error> {
        let corrupt = |key: &str, cause: &dyn std::fmt::Display| {
            Error::refusal(
                "CorruptData",
                format!("the stored {key} is corrupt ({cause}); mend it with `kubectl edit configmap`"),
            )
        };
        let text = |key: &str| config_map.data.as_ref()?.get(key).filter(|text| !text.is_empty());
        let strings = |key: &str, text: Option<&String>| -> Result<Vec<String>, Error> {
            let list: Option<Vec<String>> =
                text.map_or(Ok(None), |text| serde_json::from_str(text)).map_err(|error| corrupt(key, &error))?;
            Ok(list.unwrap_or_default())
        };
        let mut contents = Self {
            added: strings(ADDED, config_map.annotations().get(ADDED))?.into_iter().collect(),
            ..Self::default()
        };
        for (role, stored) in Role::ALL.into_iter().zip(&mut contents.bundles) {
            if let Some(pem) = text(role.key()) {
                *stored = Certificate::from_pem(pem.as_bytes()).map_err(|error| corrupt(role.key(), &error))?;
            }
        }
        for (key, stored) in LIST_KEYS.into_iter().zip(&mut contents.lists) {
            *stored = strings(key, text(key))?;
        }
        Ok(contents)
    }

    /// Touches only the keys whose meaning changed.
    pub(super) fn write(&self, before: &Self, config_map: &mut ConfigMap) {
        let data = config_map.data.get_or_insert_default();
        for role in Role::ALL.into_iter().filter(|&role| self.bundle(role) != before.bundle(role)) {
            data.insert(role.key().to_owned(), bundle(self.bundle(role)));
        }
        for ((key, list), old) in LIST_KEYS.into_iter().zip(&self.lists).zip(&before.lists) {
            if list != old {
                data.insert(key.to_owned(), json!(list).to_string());
            }
        }
        let (old, new) = (before.entries(), self.entries());
        let is_ours = |entry: &&String| before.added.contains(*entry) || old.iter().all(|(known, _)| known != *entry);
        let added: Vec<&String> = new.iter().map(|(entry, _)| entry).filter(is_ours).collect();
        config_map.annotations_mut().insert(ADDED.to_owned(), json!(added).to_string());
    }

    pub(super) fn cas(&self) -> Vec<TrustedCa> {
        let describe = |(role, certificate): (Role, &Certificate)| TrustedCa {
            role,
            certificate: certificate.clone(),
            added_by_us: self.added.contains(&role.entry(certificate)),
        };
        self.certificates().map(describe).collect()
    }

    /// One line for each thing that came or went.
    pub(super) fn changes_from(&self, before: &Self) -> Vec<String> {
        let (old, new) = (before.entries(), self.entries());
        let gone = old.iter().filter(|entry| !new.contains(entry)).map(|(_, line)| format!("- {line}"));
        gone.chain(new.iter().filter(|entry| !old.contains(entry)).map(|(_, line)| format!("+ {line}"))).collect()
    }

    pub(super) fn publish(&mut self, publication: &Publication, now: Timestamp) -> Result<(), Error> {
        let had_proxy = !self.bundle(Role::FrontProxy).is_empty();
        let took_any_name = self.lists[ALLOWED_NAMES].is_empty();
        let unexpired = |all: &[Certificate]| Vec::from_iter(all.iter().filter(|it| it.not_after > now).cloned());
        let ours = [unexpired(&publication.client_ca.0), unexpired(&publication.front_proxy_ca.0)];
        for (stored, ours) in self.bundles.iter_mut().zip(&ours) {
            merge(stored, ours);
            stored.retain(|certificate| now.duration_since(certificate.not_after) < EXPIRY_GRACE);
        }
        // The lists go with the front proxy. If its CA has expired, they must not keep the client CAs out.
        let has_lapsed = !publication.front_proxy_ca.0.is_empty() && self.bundle(Role::FrontProxy).is_empty();
        if publication.has_lists() && !has_lapsed {
            self.merge_lists(publication)?;
        }

        let is_in =
            |role: Role, ca: &Certificate| self.bundle(role).iter().any(|other| other.public_key == ca.public_key);
        if let Some(ca) = ours.iter().flatten().find(|ca| is_in(Role::Client, ca) && is_in(Role::FrontProxy, ca)) {
            let message = format!(
                "{} would be both a client and a front-proxy CA, so that any of its users could speak for all",
                quote(ca.subject())
            );
            return Err(Error::refusal("BothRoles", message));
        }
        if had_proxy && took_any_name != self.lists[ALLOWED_NAMES].is_empty() && !publication.force {
            let effect =
                if took_any_name { "from any name to only these, locking other proxies out" } else { "to any name" };
            return Err(Error::refusal(
                "AllowedNames",
                format!("the allowed names would go {effect}; force it if that is meant"),
            ));
        }
        Ok(())
    }

    fn merge_lists(&mut self, publication: &Publication) -> Result<(), Error> {
        if self.bundle(Role::FrontProxy).is_empty() {
            let message = "header lists need a front-proxy CA, or the API server erases them";
            return Err(Error::refusal("NoFrontProxyCa", message));
        }
        for (stored, ours) in self.lists.iter_mut().zip(publication.lists()) {
            merge(stored, ours);
        }
        if publication.allowed_names.as_ref().is_some_and(Vec::is_empty) {
            self.lists[ALLOWED_NAMES].clear();
        }
        Ok(())
    }

    pub(super) fn retire(&mut self, fingerprint: &str, now: Timestamp) -> Result<(), Error> {
        let is_it = |certificate: &Certificate| certificate.fingerprint() == fingerprint;
        if !self.certificates().any(|(_, certificate)| is_it(certificate)) {
            return Err(Error::refusal(
                "NotFound",
                format!("no CA has the fingerprint {}; `trust show` lists them", quote(fingerprint)),
            ));
        }
        for (role, stored) in Role::ALL.into_iter().zip(&mut self.bundles) {
            if !stored.iter().any(is_it) {
                continue;
            }
            stored.retain(|certificate| !is_it(certificate));
            if stored.iter().all(|certificate| certificate.not_after <= now) {
                return Err(Error::refusal(
                    "LastCa",
                    format!("it is the last {} CA; publish its successor first", role.as_str()),
                ));
            }
        }
        Ok(())
    }

    fn bundle(&self, role: Role) -> &[Certificate] {
        &self.bundles[role as usize]
    }

    fn certificates(&self) -> impl Iterator<Item = (Role, &Certificate)> {
        Role::ALL.into_iter().flat_map(|role| self.bundle(role).iter().map(move |certificate| (role, certificate)))
    }

    /// Everything that is published: as the annotation names it, and as a person would.
    fn entries(&self) -> Vec<(String, String)> {
        let cas = self.certificates().map(|(role, ca)| {
            (role.entry(ca), format!("{}: {} {}", role.key(), quote(ca.subject()), ca.fingerprint()))
        });
        let names = LIST_KEYS.into_iter().zip(&self.lists).flat_map(|(key, list)| {
            list.iter().map(move |name| (format!("{key}={name}"), format!("{key}: {}", quote(name))))
        });
        cas.chain(names).collect()
    }
}

/// What is stored first, then ours, each once.
fn merge<T: Clone + PartialEq>(stored: &mut Vec<T>, ours: &[T]) {
    for item in std::mem::take(stored).into_iter().chain(ours.iter().cloned()) {
        if !stored.contains(&item) {
            stored.push(item);
        }
    }
}
