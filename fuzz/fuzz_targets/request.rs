//! The request parser: no input panics it, and what it passes has a kubelet's shape.
//!
//! The first byte says what the rest is. The parts of a request get a true signature, or the fuzzer
//! would never get past that.

#![no_main]

use std::sync::LazyLock;

use approver_core::csr::{self, CLIENT_SIGNER, SERVING_SIGNER};
use approver_core::testing::{no_nodes, verifier_fn};
use approver_core::{Answer, Approver, Kind, San};
use fakes::raw::{Raw, SAN, Signer, dns, extension, extension_request, pem, seq};
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

fn request(part: u8, bytes: &[u8]) -> Vec<u8> {
    let mut raw = Raw { signer: Signer::Ed25519, ..Raw::new("n", &[dns("n")]) };
    match part % 8 {
        0 => return bytes.to_vec(),
        1 => return pem(bytes).into(),
        2 => raw.subject = vec![bytes.to_vec()],
        3 => raw.attributes = vec![bytes.to_vec()],
        4 => raw.attributes = vec![extension_request(&[bytes.to_vec()])],
        5 => raw.attributes = vec![extension_request(&[extension(SAN, seq(&[bytes.to_vec()]))])],
        6 => raw.attributes = vec![extension_request(&[extension(&[0x55, 0x1d, part / 8 + 14], bytes.to_vec())])],
        _ if part < 128 => raw.key = Some(bytes.to_vec()),
        _ => raw.algorithm = Some(bytes.to_vec()),
    }
    pem(&raw.der()).into()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&part, bytes)) = data.split_first() else { return };
    let approver = Approver::new(verifier_fn(|request| {
        assert!(
            request.node().as_str().bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-.".contains(&b))
        );
        assert_eq!(request.sans().is_empty(), request.kind() != Kind::Serving);
        assert!(!request.sans().iter().any(|san| matches!(san, San::Dns(name) if name.contains('*'))));
        Ok(Answer::proven(""))
    }));
    let request = request(part, bytes);
    for signer in [CLIENT_SIGNER, SERVING_SIGNER] {
        let mut csr = csr::new(signer, request.clone());
        (csr.spec.username, csr.spec.groups) = (Some("system:node:n".into()), Some(vec!["system:nodes".into()]));
        let message = RUNTIME.block_on(approver.evaluate(&csr, &no_nodes())).message;
        assert!(message.len() < 1000 && message.bytes().all(|b| (b' '..=b'~').contains(&b)));
    }
});
