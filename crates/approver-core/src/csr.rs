//! The CertificateSigningRequest object and its state.

pub use crate::conclusion::approve;
pub use crate::request::authorship::claims_to_be_ours;
pub use crate::request::csr::{
    CLIENT_SIGNER, CertificateSigningRequest, SERVING_SIGNER, State, certificate, condition, new, refusal, sha256,
};
pub use crate::rules::shape::node_name;
