//! Reads the ConfigMap `cluster-info`, as anyone on the network may have written it.
//!
//! A fuzz target includes this file, so it uses nothing else of this crate.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use approver_core::Invalid;
use approver_core::text::list;
use aws_lc_rs::{digest, hmac};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use kube::config::{Cluster, Kubeconfig};
use serde::Deserialize;

/// The SHA-256 of a CA's public key. It reads from `sha256:HEX`.
#[derive(Clone, Debug, PartialEq)]
pub struct Pin(String);

impl FromStr for Pin {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let pin = text.trim().to_ascii_lowercase();
        let is_sound = pin.strip_prefix("sha256:").is_some_and(|hex| hex::decode(hex).is_ok_and(|it| it.len() == 32));
        is_sound.then_some(Self(pin)).ok_or_else(|| Invalid::new(text, "sha256: and 64 hexadecimal digits"))
    }
}

impl Pin {
    fn of(certificate: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        Some(Self(format!("sha256:{}", hex::encode(digest::digest(&digest::SHA256, parsed.public_key().raw)))))
    }
}

#[derive(Deserialize)]
pub(super) struct ClusterInfo {
    data: HashMap<String, String>,
}

impl ClusterInfo {
    pub(super) fn kubeconfig(&self) -> &str {
        self.data.get("kubeconfig").map_or("", String::as_str)
    }

    /// A detached JSON Web Signature, which can only be HS256.
    pub(super) fn signature(&self, token_id: &str) -> Option<&str> {
        self.data.get(&format!("jws-kubeconfig-{token_id}")).map(String::as_str)
    }

    /// The cluster's address and CAs, and the DER of those that are pinned. A forger could add their own beside those.
    pub(super) fn check(&self, signature: &str, token_secret: &str, pins: &[Pin]) -> Result<(Cluster, Vec<Vec<u8>>)> {
        ensure!(
            self.is_signed(signature, token_secret),
            "the signature of cluster-info is not this token's: the token is mistyped, or the server is not the cluster"
        );
        let clusters = Kubeconfig::from_yaml(self.kubeconfig()).ok().map(|it| <[_; 1]>::try_from(it.clusters));
        let cluster = clusters.and_then(|it| it.ok()?.into_iter().next()?.cluster);
        let Cluster { server, certificate_authority_data, .. } =
            cluster.context("cluster-info does not name one cluster")?;
        ensure!(server.as_ref().is_some_and(|it| it.starts_with("https://")), "cluster-info names no https:// server");

        let bundle = certificate_authority_data.as_ref().and_then(|data| BASE64_STANDARD.decode(data).ok());
        let authorities = bundle.and_then(|bundle| pem::parse_many(bundle).ok()).unwrap_or_default();
        let with_pins =
            Vec::from_iter(authorities.iter().filter_map(|it| Some((Pin::of(it.contents())?, it.contents()))));
        let pinned =
            Vec::from_iter(with_pins.iter().filter(|(pin, _)| pins.contains(pin)).map(|(_, der)| der.to_vec()));
        ensure!(
            !pinned.is_empty(),
            "no CA in cluster-info has a pinned hash (it has {}): the hash is wrong, or the server is not the cluster",
            list(with_pins.iter().map(|(pin, _)| &pin.0))
        );
        Ok((Cluster { server, certificate_authority_data, ..Default::default() }, pinned))
    }

    fn is_signed(&self, signature: &str, token_secret: &str) -> bool {
        let Some((header, tag)) = signature.split_once("..") else { return false };
        let signed = format!("{header}.{}", BASE64_URL_SAFE_NO_PAD.encode(self.kubeconfig()));
        let key = hmac::Key::new(hmac::HMAC_SHA256, token_secret.as_bytes());
        BASE64_URL_SAFE_NO_PAD.decode(tag).is_ok_and(|tag| hmac::verify(&key, signed.as_bytes(), &tag).is_ok())
    }
}
