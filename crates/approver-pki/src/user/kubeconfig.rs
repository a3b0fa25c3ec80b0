//! A key with its certificate, to and from a kubeconfig.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use rcgen::KeyPair;
use serde_json::{Value, json};

use crate::certificate::{bundle, to_pem};
use crate::subject::Subject;
use crate::{Certificate, Error};

/// Where a kubeconfig points.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    cluster: Value,
}

impl Endpoint {
    /// The cluster of `config` with its CA, at `server` if that is given.
    pub fn new(config: &kube::Config, server: Option<&str>) -> Result<Self, Error> {
        let own = config.cluster_url.to_string();
        let address = server.unwrap_or(own.trim_end_matches('/'));
        if !url::Url::parse(address).is_ok_and(|url| url.scheme() == "https") {
            return Err(Error::refusal("BadServer", format!("the server {address} is not an https:// URL")));
        }
        let mut cluster = json!({"server": address});
        let ca = match (&config.root_cert, &config.root_cert_file) {
            (Some(roots), _) => {
                Some(roots.iter().map(|der| to_pem("CERTIFICATE", der)).collect::<String>().into_bytes())
            }
            (None, Some(path)) => Some(
                std::fs::read(path)
                    .map_err(|error| Error::refusal("BadServer", format!("{}: {error}", path.display())))?,
            ),
            (None, None) => None,
        };
        if let Some(ca) = ca {
            cluster["certificate-authority-data"] = BASE64_STANDARD.encode(ca).into();
        }
        if let Some(name) = config.tls_server_name.as_deref().filter(|_| server.is_none()) {
            cluster["tls-server-name"] = name.into();
        }
        Ok(Self { cluster })
    }
}

/// A private key and the certificate that goes with it.
#[derive(derive_more::Debug)]
// This leaves out the key.
#[debug("Credential {{ user: {user:?}, .. }}")]
pub struct Credential {
    user: String,
    certificate: Certificate,
    chain: String,
    key: KeyPair,
}

impl Credential {
    pub(super) fn new(user: &str, chain: Vec<Certificate>, key: KeyPair) -> Option<Self> {
        let certificate = chain.first().filter(|leaf| leaf.is_for(&key))?.clone();
        Some(Self { user: user.to_owned(), certificate, chain: bundle(&chain), key })
    }

    pub(super) fn from_kubeconfig(kubeconfig: &[u8]) -> Option<Self> {
        let kubeconfig: Value = serde_saphyr::from_slice(kubeconfig).ok()?;
        let entry = &kubeconfig["users"][0];
        let field = |name: &str| BASE64_STANDARD.decode(entry["user"][name].as_str()?).ok();
        let key = KeyPair::from_pem(str::from_utf8(&field("client-key-data")?).ok()?).ok()?;
        Self::new(entry["name"].as_str()?, Certificate::from_pem(&field("client-certificate-data")?).ok()?, key)
    }

    pub(super) fn check(&self, subject: &Subject, now: Timestamp) -> Result<(), Error> {
        self.certificate.check_issued_for(&self.key, subject, now).map_err(|why| Error::passing("BadCertificate", why))
    }

    /// Its certificate's serial number, in lower-case hex.
    pub fn serial(&self) -> &str {
        &self.certificate.serial
    }

    /// When it expires.
    pub fn not_after(&self) -> Timestamp {
        self.certificate.not_after
    }

    /// A whole kubeconfig, which holds the private key.
    pub fn kubeconfig(&self, endpoint: &Endpoint) -> Result<String, Error> {
        let user = &self.user;
        let identity = json!({
            "client-certificate-data": BASE64_STANDARD.encode(&self.chain),
            "client-key-data": BASE64_STANDARD.encode(self.key.serialize_pem()),
        });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "cluster", "cluster": endpoint.cluster}],
            "users": [{"name": user, "user": identity}],
            "contexts": [{"name": user, "context": {"cluster": "cluster", "user": user}}],
            "current-context": user,
        });
        serde_saphyr::to_string(&kubeconfig)
            .map_err(|_| Error::refusal("BadCertificate", "the kubeconfig could not be written"))
    }
}
