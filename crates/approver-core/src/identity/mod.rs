//! Ties each certificate to the machine that earned it. A node's credential proves only a name, and names are reused.
//!
//! ```text
//! judge, with the records ─► record: awaited ─► approve ─► the signer issues ─► record: the certificate
//! ```
//!
//! The record is written before the approval, so that no crash leaves a machine with a certificate of which the
//! records know nothing. This works for any [`Verifier`](crate::Verifier) that names its
//! [`Machine`](crate::Machine)s: see [`Approver::record_identities`](crate::Approver::record_identities).
//!
//! The [`RevocationList`] stops a name, with records or without.

mod awaited;
mod definition;
mod index;
mod lister;
mod records;
mod retention;
mod revocation;
mod writes;

pub(crate) use self::awaited::Outcome;
pub use self::records::Records;
pub(crate) use self::records::{IfUndefined, Occasion};
pub use self::revocation::RevocationList;
pub(crate) use self::revocation::RevocationView;
pub(crate) use self::writes::NotRecorded;
pub use crate::record::{
    Awaited, Certificate, Fingerprint, NodeIdentity, NodeIdentitySpec, Note, Origin, Revocation, Standing,
};
