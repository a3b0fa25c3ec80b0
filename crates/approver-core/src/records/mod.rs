//! Ties each certificate to the machine that earned it. A node's credential proves only a name, and names are reused.
//!
//! ```text
//! judge, with the records ─► record: awaited ─► approve ─► the signer issues ─► record: the certificate
//! ```
//!
//! The record is written before the approval, so that no crash leaves a machine with a certificate of which the
//! records know nothing. This works for any [`Source`](crate::source::Source): see
//! [`Approver::record_identities`](crate::Approver::record_identities).
//!
//! The [`RevocationList`] stops a name, with records or without.

mod awaited;
mod certificate;
mod definition;
mod filed;
mod index;
mod life;
mod lister;
mod record;
mod resource;
mod retention;
mod revocation;
mod standing;
mod store;
pub(crate) mod tickets;
mod view;
mod writes;

pub(crate) use self::awaited::Outcome;
pub use self::certificate::Certificate;
pub(crate) use self::certificate::sans_of;
pub(crate) use self::filed::Filed;
pub(crate) use self::record::Record;
pub use self::resource::{Awaited, NodeIdentity, NodeIdentitySpec, Origin};
pub(crate) use self::retention::TO_REINSTALL;
pub(crate) use self::revocation::{Listed, RevocationView};
pub use self::revocation::{Note, Revocation, RevocationList};
pub(crate) use self::standing::Life;
pub use self::standing::Standing;
pub(crate) use self::store::IfUndefined;
pub use self::store::Records;
pub(crate) use self::tickets::Tickets;
pub(crate) use self::view::RecordView;
pub(crate) use self::writes::NotRecorded;

pub use crate::request::fingerprint::Fingerprint;
