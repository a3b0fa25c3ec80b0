//! The certificate requests that a kubelet makes.

use approver_core::csr::{self, CertificateSigningRequest};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

pub(crate) fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

pub(crate) fn request(
    signer: &str,
    node: &str,
    sans: Vec<String>,
    key: &KeyPair,
) -> Result<CertificateSigningRequest, rcgen::Error> {
    let mut params = CertificateParams::new(sans)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    Ok(csr::new(signer, params.serialize_request(key)?.pem()?))
}

/// The same as it looks once a running node has filed it, to be judged and never filed.
pub(crate) fn request_by(
    node: &str,
    signer: &str,
    sans: &[String],
    key: &KeyPair,
) -> Result<CertificateSigningRequest, rcgen::Error> {
    let mut csr = request(signer, node, sans.to_vec(), key)?;
    csr.spec.username = Some(format!("system:node:{node}"));
    csr.spec.groups = Some(vec!["system:nodes".to_owned()]);
    Ok(csr)
}
