//! Rules 1 and 2: scope and shape.

use std::time::Duration;

use approver_core::testing::{Csr, no_nodes, verifier_fn};
use approver_core::{Answer, Approver, San};
use serde_json::json;

use crate::{outcome, trusting};
use approver_core::Purpose;
use fakes::raw::*;

const APPROVED: &str = "approve AutoApproved";
const MALFORMED: &str = "deny MalformedRequest";

async fn judge(csr: Csr) -> String {
    outcome(&trusting(), &csr.build()).await
}

async fn judge_pem(pem: impl Into<Vec<u8>>) -> String {
    judge(Csr::serving("n", ["n"]).request(pem)).await
}

async fn judge_raw(change: impl FnOnce(&mut Raw)) -> String {
    let mut raw = Raw::new("n", &[dns("n")]);
    change(&mut raw);
    judge_pem(pem(&raw.der())).await
}

async fn judge_sans(sans: &[Vec<u8>]) -> String {
    judge_pem(pem(&Raw::new("n", sans).der())).await
}

fn own_san() -> Vec<u8> {
    extension(SAN, seq(&[dns("n")]))
}

#[tokio::test]
async fn other_signers_are_ignored() {
    let mut csr = Csr::bootstrap("n").build();
    csr.spec.signer_name = "kubernetes.io/kube-apiserver-client".into();
    assert_eq!(outcome(&trusting(), &csr).await, "ignore OtherSigner");
}

#[tokio::test]
async fn decided_requests_are_ignored_but_can_be_reviewed() {
    let condition = |type_| json!({"conditions": [{"type": type_, "status": "True"}]});
    let mut csr = Csr::bootstrap("n").build();
    for status in [condition("Approved"), condition("Denied"), condition("Failed"), json!({"certificate": "eA=="})] {
        csr.status = serde_json::from_value(status).unwrap();
        assert_eq!(outcome(&trusting(), &csr).await, "ignore AlreadyDecided");
        assert_eq!(trusting().judge(&csr, Purpose::Forecast).await.reason.code(), "AutoApproved");
    }
    for status in [condition("Custom"), json!({"certificate": ""})] {
        csr.status = serde_json::from_value(status).unwrap();
        assert_eq!(outcome(&trusting(), &csr).await, APPROVED);
    }
}

#[tokio::test]
async fn a_role_that_asks_for_a_serving_certificate_is_ignored_and_told_why() {
    let csr = Csr::serving("n", ["n"]).by("arn:aws:iam::123456789012:role/nodes", ["system:nodes"]).build();
    assert_eq!(outcome(&trusting(), &csr).await, "ignore NotANode");
    assert!(trusting().evaluate(&csr, &no_nodes()).await.message.contains("mapped to the wrong username"));
}

#[tokio::test]
async fn excluded_nodes_are_ignored_even_when_their_shape_is_wrong() {
    let approver = trusting().ignore_nodes(["fargate-*".parse().unwrap()]);
    assert_eq!(outcome(&approver, &Csr::bootstrap("fargate-1").usages(["any"]).build()).await, "ignore Excluded");
    assert_eq!(outcome(&approver, &Csr::bootstrap("my-fargate-1").build()).await, APPROVED);
}

#[tokio::test]
async fn only_one_pem_block_with_whitespace_around_it_passes() {
    let good = pem(&Raw::new("n", &[dns("n")]).der());
    for fine in [format!("\n \t{good}\n\n"), good.replace("\r\n", "\n")] {
        assert_eq!(judge_pem(fine).await, APPROVED);
    }
    let broken = "-----BEGIN CERTIFICATE REQUEST-----\n!\n-----END CERTIFICATE REQUEST-----\n";
    for bad in [
        String::new(),
        good.repeat(2),
        format!("{broken}{good}"),
        format!("hello\n{good}"),
        format!("{good}hello"),
        good.replace("CERTIFICATE REQUEST", "CERTIFICATE"),
        good.replacen("\r\n", "\r\nProc-Type: 4\r\n\r\n", 1),
        good.replacen("\r\n", "\r\nAAAA\r\n\r\n", 1),
    ] {
        assert_eq!(judge_pem(bad.clone()).await, MALFORMED, "{bad}");
    }
}

#[tokio::test]
async fn the_size_limit_is_512_kib() {
    let good = pem(&Raw::new("n", &[dns("n")]).der());
    let padded = |size: usize| good.clone() + &"\n".repeat(size - good.len());
    assert_eq!(judge_pem(padded(524_288)).await, APPROVED);
    assert_eq!(judge_pem(padded(524_289)).await, MALFORMED);
}

#[tokio::test]
async fn no_cut_flipped_or_extended_request_passes_or_panics() {
    let der = Raw::new("n", &[dns("n")]).der();
    assert_eq!(judge_pem(pem(&[&der[..], &[0]].concat())).await, MALFORMED);
    for at in 0..der.len() {
        assert_eq!(judge_pem(pem(&der[..at])).await, MALFORMED, "cut at {at}");
        for mask in [0x01, 0x20, 0x80] {
            let mut flipped = der.clone();
            flipped[at] ^= mask;
            let outcome = judge_pem(pem(&flipped)).await;
            assert!(outcome.starts_with("deny") || outcome == "hold UnknownKeyType", "{mask:#x} at {at}");
        }
    }
}

#[tokio::test]
async fn signed_oddities_that_parsers_disagree_on_are_malformed() {
    let request = || extension_request(&[own_san()]);
    let evil = || seq(&[extension(SAN, seq(&[dns("evil")]))]);
    let critical = |flag: u8, type_: &[u8], value| seq(&[oid(type_), tlv(1, [flag]), tlv(4, value)]);
    for attributes in [
        vec![request(), attribute(EXTENSION_REQUEST, &[evil()])],
        vec![request(), attribute(MICROSOFT_EXTENSION_REQUEST, &[evil()])],
        vec![attribute(EXTENSION_REQUEST, &[seq(&[own_san()]), evil()])],
        vec![attribute(EXTENSION_REQUEST, &[])],
        vec![extension_request(&[own_san(), own_san()])],
        vec![extension_request(&[extension(SAN, [seq(&[dns("n")]), dns("evil")].concat())])],
        vec![extension_request(&[extension(SAN, tlv(0x31, dns("n")))])],
        vec![extension_request(&[extension(SAN, seq(&[vec![0x82, 0x81, 1, b'n']]))])],
        vec![extension_request(&[own_san(), extension(BASIC_CONSTRAINTS, tlv(4, "junk"))])],
        vec![extension_request(&[own_san(), critical(0xff, &[0x2a, 3], tlv(5, []))])],
        vec![extension_request(&[critical(1, SAN, seq(&[dns("n")]))])],
    ] {
        assert_eq!(judge_raw(|raw| raw.attributes.clone_from(&attributes)).await, MALFORMED, "{attributes:x?}");
    }
    assert_eq!(judge_raw(|raw| raw.version = tlv(2, [1])).await, MALFORMED);
    assert_eq!(judge_raw(|raw| raw.tail = tlv(0xa0, request())).await, MALFORMED);
    assert_eq!(judge_sans(&[tlv(0x87, [10, 0, 1, 5, 255])]).await, MALFORMED);
    assert_eq!(judge_sans(&[dns("né")]).await, MALFORMED);

    let harmless = [
        critical(0xff, SAN, seq(&[dns("n")])),
        extension(&[0x2a, 3], tlv(5, [])),
        extension(BASIC_CONSTRAINTS, seq(&[])),
    ];
    let attributes = vec![attribute(&[0x2a, 4], &[tlv(0x0c, "x")]), extension_request(&harmless)];
    assert_eq!(judge_raw(|raw| raw.attributes = attributes).await, APPROVED);
}

#[tokio::test]
async fn the_subject_is_exactly_one_organization_and_one_node() {
    let (o, cn) = (|value| rdn(O, 0x0c, value), |value| rdn(CN, 0x0c, value));
    for subject in [
        vec![],
        vec![cn("system:node:n")],
        vec![o("system:masters"), cn("system:node:n")],
        vec![o("system:nodes"), o("system:masters"), cn("system:node:n")],
        vec![o("system:nodes"), cn("system:node:n"), cn("admin")],
        vec![cn("system:node:n"), cn("system:node:n")],
        vec![o("system:nodes"), cn("system:node:n"), rdn(OU, 0x0c, "x")],
        vec![o("system:nodes"), cn("n")],
        vec![o("system:nodes"), cn("system:node:")],
        vec![o("system:nodes"), cn("system:node:*")],
        vec![o("system:nodes"), cn("system:node:n\0")],
        vec![o("system:nodes"), rdn(CN, 0x1e, "system:node:n")],
    ] {
        assert_eq!(judge_raw(|raw| raw.subject.clone_from(&subject)).await, "deny BadSubject", "{subject:x?}");
    }
    assert_eq!(judge_raw(|raw| raw.subject.reverse()).await, APPROVED);
    assert_eq!(judge(Csr::bootstrap(&"a".repeat(253))).await, APPROVED);
}

#[tokio::test]
async fn a_bad_subject_is_shown_as_it_was_asked_for() {
    let mut raw = Raw::new("n", &[]);
    raw.subject.push(rdn(OU, 0x0c, "x"));
    let csr = Csr::bootstrap("n").request(pem(&raw.der())).build();
    let message = trusting().evaluate(&csr, &no_nodes()).await.message;
    assert!(message.starts_with(r#"the subject is O="system:nodes", CN="system:node:n", other="x";"#), "{message}");
}

#[tokio::test]
async fn a_verifier_sees_the_requester_as_the_api_server_recorded_it() {
    let approver = Approver::new(verifier_fn(|request| {
        let who = request.requester();
        Ok(Answer::proven(format!("{} {:?} {:?} {:?}", who.username(), who.groups(), who.extra("a"), who.extra("b"))))
    }));
    let csr = Csr::bootstrap("n").by("ana", ["one", "two"]).extra("a", "1").build();
    assert_eq!(approver.evaluate(&csr, &no_nodes()).await.message, r#"ana ["one", "two"] Some(["1"]) None"#);
}

#[tokio::test]
async fn a_hostile_subject_stays_text() {
    let csr = Csr::bootstrap(&format!("a\n\x1b[31m{}", "x".repeat(9000))).build();
    let message = trusting().evaluate(&csr, &no_nodes()).await.message;
    assert!(message.contains(r"a\n\u{1b}[31m") && message.len() < 1000, "{message}");
}

#[tokio::test]
async fn usages_are_a_kubelets_with_or_without_key_encipherment() {
    for (csr, own, other) in
        [(Csr::bootstrap("n"), "client auth", "server auth"), (Csr::serving("n", ["n"]), "server auth", "client auth")]
    {
        assert_eq!(judge(csr.clone().usages(["digital signature", own])).await, APPROVED);
        assert_eq!(judge(csr.clone().usages([own, "key encipherment", "digital signature"])).await, APPROVED);
        for bad in [
            &[][..],
            &[own],
            &["digital signature", other],
            &["digital signature", own, other],
            &["digital signature", own, "cert sign"],
        ] {
            assert_eq!(judge(csr.clone().usages(bad.iter().copied())).await, "deny BadUsages", "{bad:?}");
        }
    }
    let as_ca = extension_request(&[own_san(), extension(BASIC_CONSTRAINTS, seq(&[tlv(1, [0xff])]))]);
    assert_eq!(judge_raw(|raw| raw.attributes = vec![as_ca]).await, "deny BadUsages");
}

#[tokio::test]
async fn every_accepted_key_passes_with_its_own_signature_only() {
    for signer in Signer::ALL {
        let mut der = Raw { signer, ..Raw::new("n", &[dns("n")]) }.der();
        assert_eq!(judge_pem(pem(&der)).await, APPROVED, "{signer:?}");
        let inside_signature = der.len() - 5;
        der[inside_signature] ^= 1;
        assert_eq!(judge_pem(pem(&der)).await, MALFORMED, "{signer:?}");
    }
}

#[tokio::test]
async fn short_keys_other_curves_and_old_hashes_are_weak() {
    let rsa = |modulus: Vec<u8>| rsa_key(&seq(&[tlv(2, modulus), tlv(2, [1, 0, 1])]));
    for key in [
        rsa([vec![0], vec![0xff; 128]].concat()),
        rsa([vec![0x7f], vec![0xff; 255]].concat()),
        rsa([vec![0; 200], vec![0xff; 128]].concat()),
        rsa([vec![1], vec![0xff; 1024]].concat()),
        ec_key(&[0x2b, 0x81, 4, 0, 0x21], &[4; 57]),
        ec_key(&[0x2b, 0x81, 4, 0, 0x0a], &[4; 65]),
        ec_key(&[0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 1], &[4; 49]),
        seq(&[seq(&[oid(&[0x2a, 0x86, 0x48, 0xce, 0x38, 4, 1])]), bits(&[2, 1, 1])]),
    ] {
        assert_eq!(judge_raw(|raw| raw.key = Some(key)).await, "deny WeakKey");
    }
    let ecdsa_sha1 = oid(&[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 1]);
    for algorithm in [seq(&[pkcs1(4)]), seq(&[pkcs1(5)]), seq(&[pkcs1(10), seq(&[])]), seq(&[ecdsa_sha1])] {
        assert_eq!(judge_raw(|raw| raw.algorithm = Some(algorithm)).await, "deny WeakKey");
    }
}

#[tokio::test]
async fn clients_have_no_sans_and_servers_only_names_and_addresses() {
    const FORBIDDEN: &str = "deny ForbiddenSan";
    for san in [dns("n"), tlv(0x81, "a@b")] {
        assert_eq!(judge(Csr::bootstrap("n").request(pem(&Raw::new("n", &[san]).der()))).await, FORBIDDEN);
    }
    for other in [dns("*.n"), dns("n*"), tlv(0x81, "a@b"), tlv(0x86, "spiffe://x"), tlv(0xa2, dns("n"))] {
        assert_eq!(judge_sans(&[dns("n"), other]).await, FORBIDDEN);
    }
    assert_eq!(judge_sans(&[]).await, FORBIDDEN);
    assert_eq!(judge_sans(&vec![dns("n"); 10_240]).await, APPROVED);
    assert_eq!(judge_sans(&vec![dns("n"); 10_241]).await, FORBIDDEN);
}

#[tokio::test]
async fn verifiers_see_folded_sans_and_only_our_annotations() {
    let approver = Approver::new(verifier_fn(|request| {
        assert_eq!(request.sans(), [San::Dns("n.example".into()), San::Ip([10, 0, 1, 5].into())]);
        assert_eq!((request.annotation("kube-approver.io/a"), request.annotation("b")), (Some("secret"), None));
        assert!(!format!("{request:?}").contains("secret"));
        Ok(Answer::proven(""))
    }));
    let csr = Csr::serving("n", ["N.Example.", "::ffff:10.0.1.5"])
        .annotation("kube-approver.io/a", "secret")
        .annotation("b", "c");
    assert_eq!(outcome(&approver, &csr.build()).await, APPROVED);
}

#[tokio::test]
async fn the_lifetime_is_bounded_where_one_is_asked_for() {
    let lasting = |seconds| Csr::bootstrap("n").expiration_seconds(seconds);
    assert_eq!(judge(lasting(367 * 86_400)).await, APPROVED);
    assert_eq!(judge(lasting(367 * 86_400 + 1)).await, "deny ExpirationTooLong");
    assert_eq!(judge(lasting(-1)).await, "deny ExpirationTooLong");
    let strict = trusting().max_expiration(Duration::from_secs(600));
    assert_eq!(outcome(&strict, &lasting(601).build()).await, "deny ExpirationTooLong");
}

#[tokio::test]
async fn verifiers_see_the_kind_and_the_hash_of_the_der() {
    let der = Raw::new("n", &[]).der();
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &der);
    let approver = Approver::new(verifier_fn(move |request| {
        assert_eq!((request.kind().as_str(), request.sha256()), ("bootstrap", hash.as_ref()));
        Ok(Answer::proven(""))
    }));
    assert_eq!(outcome(&approver, &Csr::bootstrap("n").request(pem(&der)).build()).await, APPROVED);
}

/// Made by OpenSSL: P-256 with SHA-384 and SHA-512, and P-384 with SHA-256 and SHA-512.
#[tokio::test]
async fn a_curve_passes_with_any_accepted_hash() {
    let requests = ::pem::parse_many(include_str!("mixed-hashes.pem")).unwrap();
    assert_eq!(requests.len(), 4);
    for request in requests {
        assert_eq!(judge(Csr::bootstrap("n").request(pem(request.contents()))).await, APPROVED);
    }
}

#[tokio::test]
async fn a_key_of_an_unknown_type_is_held_unless_something_else_is_false() {
    let ml_dsa = seq(&[oid(&[0x60, 0x86, 0x48, 1, 0x65, 3, 4, 3, 18])]);
    let raw =
        Raw { key: Some(seq(&[ml_dsa.clone(), bits(&[7; 1952])])), algorithm: Some(ml_dsa), ..Raw::new("n", &[]) };
    let csr = Csr::bootstrap("n").request(pem(&raw.der()));
    assert_eq!(judge(csr.clone()).await, "hold UnknownKeyType");
    let decision = trusting().evaluate(&csr.usages(["any"]).build(), &no_nodes()).await;
    assert_eq!(
        Vec::from_iter(decision.objections.iter().map(|it| it.reason().code())),
        ["BadUsages", "UnknownKeyType"]
    );

    let brainpool = ec_key(&[0x2b, 0x24, 3, 3, 2, 8, 1, 1, 7], &[4; 65]);
    let on_p256 = seq(&[seq(&[oid(&[0x2a, 3]), oid(&[0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7])]), bits(&[4; 65])]);
    for key in [brainpool, on_p256] {
        assert_eq!(judge_raw(|raw| raw.key = Some(key)).await, "hold UnknownKeyType");
    }
}

#[tokio::test]
async fn the_largest_machine_may_ask_for_every_address_with_its_name() {
    let each = |n: u32| {
        let (x, y) = (100 + n / 100, 100 + n % 100);
        [
            format!("100.100.{x}.{y}"),
            format!("ip-100-100-{x}-{y}.ap-southeast-2.compute.internal"),
            format!("2001:db8::{n}"),
        ]
    };
    assert_eq!(judge(Csr::serving("n", (0..64 * 50).flat_map(each))).await, APPROVED);
}

#[tokio::test]
async fn only_the_chosen_signers_are_judged() {
    const OTHER: &str = "ignore OtherSigner";
    for (signers, client, serving) in
        [("both", APPROVED, APPROVED), ("client", APPROVED, OTHER), ("serving", OTHER, APPROVED)]
    {
        let approver = trusting().signers(signers.parse().unwrap());
        assert_eq!(outcome(&approver, &Csr::bootstrap("n").build()).await, client);
        assert_eq!(outcome(&approver, &Csr::serving("n", ["n"]).build()).await, serving);
        assert_eq!((approver.judges_clients(), approver.judges_serving()), (client == APPROVED, serving == APPROVED));
    }
    assert!(!Approver::new(approver_core::NoCloud::new(Vec::new())).signers("both".parse().unwrap()).judges_clients());
}
