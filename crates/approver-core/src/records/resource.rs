//! The `NodeIdentity` resource. It is stored data, and the chart's `files/nodeidentities.yaml` is its schema.

use jiff::Timestamp;
use kube::{Api, Client, CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};

use super::{Certificate, Fingerprint};
use crate::Kind;
use crate::cluster::Objects;
use crate::text::printable;

/// How many to keep of the serving certificates, and of the expired client ones.
const HISTORY: usize = 8;

/// The record of one machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, CustomResource, Serialize, Deserialize)]
#[kube(group = "kube-approver.io", version = "v1alpha1", kind = "NodeIdentity", plural = "nodeidentities")]
#[kube(schema = "disabled", doc = "The certificates of one machine. It is named by the machine's id.")]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeIdentitySpec {
    /// Its node name.
    pub node: String,
    /// How it came to join.
    #[serde(flatten)]
    pub origin: Origin,
    /// When it was put on record under that name, or took it back from another machine.
    pub joined: Timestamp,
    /// When recording began in this cluster. The earliest in any record counts.
    pub recording_since: Timestamp,
    /// Its certificates, in the order of their recording.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<Certificate>,
    /// When the last of its client certificates expires, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// The approvals whose certificates have not been seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<Awaited>,
    /// Since when its name has had no Node, or has been another machine's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retired: Option<Timestamp>,
    /// When it was revoked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revoked: Option<Timestamp>,
}

/// What was known of a machine at its latest bootstrap, or else when it was put on record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Origin {
    /// Its account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// Its region.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// Its group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The kind of proof that it showed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<String>,
    /// The username that it asked as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requester: Option<String>,
    /// The part of the policy that admitted it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_by: Option<String>,
}

/// An approval that was about to be written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Awaited {
    /// The kind of request.
    pub kind: Kind,
    /// The CSR's name, escaped and bounded.
    pub csr: String,
    /// Its uid.
    pub uid: String,
    /// When.
    pub approved: Timestamp,
}

impl NodeIdentity {
    /// The cluster's records.
    pub fn all(client: &Client) -> Objects<Self> {
        Objects::of(Api::<Self>::all(client.clone()))
    }

    /// Whether `text` is its machine's id or node name, or the serial or fingerprint of one of its certificates.
    pub fn answers_to(&self, text: &str) -> bool {
        let (fingerprint, serial) = (text.parse().ok(), text.replace(':', "").to_ascii_lowercase());
        let is_it = |it: &Certificate| {
            Some(it.sha256) == fingerprint || it.serial.as_deref() == Some(serial.trim_start_matches('0'))
        };
        self.name_any() == text || self.spec.node == text || self.spec.certificates.iter().any(is_it)
    }

    /// Whether it has taken over the name of that other machine.
    pub fn is_successor_of(&self, other: &Self) -> bool {
        self.name_any() != other.name_any()
            && self.spec.node == other.spec.node
            && self.spec.joined >= other.spec.joined
    }
}

impl NodeIdentitySpec {
    /// Its client certificates that are not known to have expired.
    pub fn live(&self, now: Timestamp) -> impl DoubleEndedIterator<Item = &Certificate> {
        self.certificates.iter().filter(move |it| it.is_live(now))
    }

    pub(crate) fn awaited_clients(&self) -> impl Iterator<Item = &Awaited> {
        self.awaited.iter().filter(|it| it.kind != Kind::Serving)
    }

    pub(crate) fn has_client_certificate(&self) -> bool {
        self.certificates.iter().any(Certificate::is_client)
    }

    pub(crate) fn has(&self, certificate: Fingerprint) -> bool {
        self.certificates.iter().any(|it| it.sha256 == certificate)
    }

    /// Whether nothing was ever approved for it, as when `adopt` or a violation made it.
    pub(crate) fn is_blank(&self) -> bool {
        self.certificates.is_empty() && self.awaited.is_empty()
    }

    /// Puts a certificate on record, in place of the wait for the CSR with this uid.
    pub(crate) fn add(&mut self, certificate: Certificate, uid: Option<&str>) {
        self.awaited.retain(|it| Some(it.uid.as_str()) != uid);
        match self.certificates.iter_mut().find(|known| known.sha256 == certificate.sha256) {
            Some(known) if known.kind.is_none() => *known = certificate,
            Some(_) => {}
            None => self.certificates.push(certificate),
        }
    }

    /// Whether a certificate is too old for the history that is kept, and so may have been on record before.
    pub(crate) fn has_outgrown(&self, certificate: &Certificate, now: Timestamp) -> bool {
        let is_later = |it: &&Certificate| it.not_before >= certificate.not_before;
        !certificate.is_live(now) && self.history(certificate.is_client(), now).filter(is_later).count() >= HISTORY
    }

    fn history(&self, of_clients: bool, now: Timestamp) -> impl Iterator<Item = &Certificate> {
        self.certificates.iter().filter(move |it| it.is_client() == of_clients && !it.is_live(now))
    }

    /// Bounds the history and the text. No live certificate is ever dropped.
    pub(crate) fn tidy(&mut self, now: Timestamp) {
        for of_clients in [false, true] {
            let mut history = Vec::from_iter(self.history(of_clients, now).map(|it| (it.not_before, it.sha256)));
            history.sort_by_key(|(not_before, _)| *not_before);
            history.truncate(history.len().saturating_sub(HISTORY));
            self.certificates.retain(|it| !history.contains(&(it.not_before, it.sha256)));
        }
        self.awaited.iter_mut().for_each(|it| it.csr = printable(&it.csr, 253));
        self.expires = self.certificates.iter().filter(|it| it.is_client()).filter_map(|it| it.not_after).max();
    }
}

#[test]
fn a_certificate_that_is_seen_both_in_use_and_in_its_request_is_kept_whole() {
    let bare = Certificate::seen_in_use(Fingerprint::default());
    let whole = Certificate { kind: Some(Kind::Renewal), ..bare.clone() };
    for sightings in [[&bare, &whole], [&whole, &bare]] {
        let mut spec = NodeIdentitySpec::default();
        sightings.into_iter().for_each(|it| spec.add(it.clone(), None));
        assert_eq!(spec.certificates, std::slice::from_ref(&whole));
    }
}
