//! `join`'s reader of `cluster-info`: no input panics it, and none makes it trust a CA that is not pinned.
//!
//! The input is tried as the whole answer. It is also signed with the token, as a forger who has that could, both as the
//! kubeconfig and as a CA beside the true one.

#![no_main]

#[path = "../../crates/approver-ops/src/join/cluster_info.rs"]
mod cluster_info;

use std::sync::LazyLock;

use aws_lc_rs::{digest, hmac};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use cluster_info::{ClusterInfo, Pin};
use kube::config::Cluster;
use serde_json::json;

const TOKEN_ID: &str = "abcdef";
const SECRET: &str = "0123456789abcdef";
const CA: &[u8] = include_bytes!("../seeds/cluster-info/ca.der");

static PIN: LazyLock<Pin> =
    LazyLock::new(|| format!("sha256:{}", hex::encode(digest::digest(&digest::SHA256, key_of(CA)))).parse().unwrap());

fn key_of(certificate: &[u8]) -> &[u8] {
    x509_parser::parse_x509_certificate(certificate).unwrap().1.tbs_certificate.subject_pki.raw
}

fn signed(kubeconfig: &str, secret: &str) -> Vec<u8> {
    let message = format!("header.{}", BASE64_URL_SAFE_NO_PAD.encode(kubeconfig));
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), message.as_bytes());
    let signature = format!("header..{}", BASE64_URL_SAFE_NO_PAD.encode(tag));
    json!({"data": {"kubeconfig": kubeconfig, format!("jws-kubeconfig-{TOKEN_ID}"): signature}}).to_string().into()
}

fn is_believed(answer: &[u8]) -> bool {
    let Ok(info) = serde_json::from_slice::<ClusterInfo>(answer) else { return false };
    let Some(signature) = info.signature(TOKEN_ID) else { return false };
    let Ok((cluster, trusted)) = info.check(signature, SECRET, std::slice::from_ref(&PIN)) else { return false };
    assert!(!trusted.is_empty() && trusted.iter().all(|it| key_of(it) == key_of(CA)));
    let Cluster { server, certificate_authority_data, .. } = cluster.clone();
    assert!(server.as_ref().unwrap().starts_with("https://"));
    assert_eq!(json!(cluster), json!(Cluster { server, certificate_authority_data, ..Default::default() }));
    true
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    assert!(!is_believed(data), "no seed is signed with this token");
    if let Ok(kubeconfig) = str::from_utf8(data)
        && is_believed(&signed(kubeconfig, SECRET))
    {
        assert!(!is_believed(&signed(kubeconfig, "another")));
    }
    let bundle = pem::encode_many(&[data, CA].map(|der| pem::Pem::new("CERTIFICATE", der)));
    let cluster = json!({"server": "https://api", "certificate-authority-data": BASE64_STANDARD.encode(bundle)});
    assert!(is_believed(&signed(&json!({"clusters": [{"name": "", "cluster": cluster}]}).to_string(), SECRET)));
});
