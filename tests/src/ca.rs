//! Throwaway certificate authorities.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose, PublicKeyData,
};

/// A certificate and its key, as PEM.
pub struct Identity {
    /// The certificate.
    pub certificate: String,
    /// Its private key.
    pub key: String,
}

/// An authority with its key.
pub struct Ca(CertifiedIssuer<'static, KeyPair>);

impl Ca {
    /// A root with this common name.
    pub fn new(name: &str) -> Self {
        Self::with(name, |_| {})
    }

    /// The same, with its certificate changed before it is signed.
    pub fn with(name: &str, change: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params = authority(name);
        change(&mut params);
        Self(CertifiedIssuer::self_signed(params, new_key()).unwrap())
    }

    /// A root with an RSA key, as kubeadm makes.
    pub fn rsa(name: &str) -> Self {
        let key = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
        Self(CertifiedIssuer::self_signed(authority(name), key).unwrap())
    }

    /// An authority under this one.
    pub fn intermediate(&self, name: &str) -> Self {
        Self(CertifiedIssuer::signed_by(authority(name), new_key(), &self.0).unwrap())
    }

    /// Its own certificate and key.
    pub fn identity(&self) -> Identity {
        Identity { certificate: self.0.pem(), key: self.0.key().serialize_pem() }
    }

    /// Signs a certificate for someone else's key, and returns it as PEM.
    pub fn sign(&self, params: &CertificateParams, key: &impl PublicKeyData) -> String {
        params.signed_by(key, &self.0).unwrap().pem()
    }

    /// A new key and a certificate for a server on loopback.
    pub fn loopback_server(&self) -> Identity {
        self.loopback_server_with(&[])
    }

    /// The same, for more names and addresses.
    pub fn loopback_server_with(&self, more: &[&str]) -> Identity {
        let names = Vec::from_iter(["127.0.0.1", "localhost"].iter().chain(more).map(|it| it.to_string()));
        let (params, key) = (CertificateParams::new(names).unwrap(), new_key());
        Identity { certificate: self.sign(&params, &key), key: key.serialize_pem() }
    }
}

/// A P-256 key.
pub fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn authority(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    params
}
