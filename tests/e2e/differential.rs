//! Whatever we approve, the real signer must issue, and with exactly what we verified.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use approver_core::cluster::deciding_client;
use approver_core::csr::{self, CertificateSigningRequest, State};
use approver_core::testing::{Csr, verifier_fn};
use approver_core::{Answer, Approver, Controller, Kind, Request, San};
use approver_ops::kubeconfig;
use fakes::raw::*;
use fastrand::Rng;
use futures::{StreamExt, stream};
use kube::ResourceExt;
use lab::{Cluster, eventually};
use x509_parser::extensions::GeneralName;

/// The requests for one cluster. `LAB_REQUESTS` asks for more, which go to further clusters. It is a number, or a range
/// such as `8000..12000`, which repeats one part of a long run.
const BATCH: u64 = 4000;

/// One of `usual`, or now and then one of `odd`.
fn pick<T: Clone>(rng: &mut Rng, usual: &[T], odd: &[T]) -> T {
    let from = if rng.u8(..12) == 0 { odd } else { usual };
    from[rng.usize(..from.len())].clone()
}

fn sans(rng: &mut Rng, node: &str) -> Vec<u8> {
    let mapped = [[0; 10].as_slice(), &[255, 255, 10, 0, 0, 9]].concat();
    let usual = [
        dns(node),
        dns("Upper.Example"),
        dns("dot.example."),
        tlv(0x87, [10, 0, 0, rng.u8(..)]),
        tlv(0x87, [0x20; 16]),
        tlv(0x87, mapped),
    ];
    let odd = [
        dns(""),
        dns("."),
        dns("*.x"),
        dns("a\0b"),
        dns("a b"),
        dns("é"),
        dns("10.0.0.1"),
        dns(".a..b"),
        tlv(0x81, "a@b"),
        tlv(0x86, "x://y"),
        tlv(0xa2, dns("evil")),
        tlv(0x02, "evil"),
        tlv(0x87, [1; 8]),
        tlv(0x88, [42]),
    ];
    extension(SAN, seq(&Vec::from_iter((0..rng.u8(1..5)).map(|_| pick(rng, &usual, &odd)))))
}

fn generate(seed: u64) -> Csr {
    let (rng, node) = (&mut Rng::with_seed(seed), format!("node-{seed}"));
    let (serving, name) = (rng.bool(), format!("system:node:{node}"));
    let mut text = |type_, value| rdn(type_, pick(rng, &[0x0c, 0x13], &[0x14, 0x16, 0x1e, 0x04]), value);
    let (o, cn, admin, masters) =
        (text(O, "system:nodes"), text(CN, &name), text(CN, "system:node:admin"), text(O, "system:masters"));
    let merged = |a: &[u8], b: &[u8]| tlv(0x31, [&a[2..], &b[2..]].concat());
    let subject = pick(
        rng,
        &[
            vec![o.clone(), cn.clone()],
            vec![cn.clone(), o.clone()],
            vec![merged(&o, &cn)],
            vec![o.clone(), tlv(0x31, []), cn.clone()],
        ],
        &[
            vec![o.clone(), cn.clone(), admin.clone()],
            vec![o.clone(), merged(&cn, &admin)],
            vec![o.clone(), masters, cn.clone()],
            vec![o, cn, rdn(OU, 0x0c, "x")],
        ],
    );

    let key_usage = extension(&[0x55, 0x1d, 15], tlv(3, [1, 6]));
    let any_purpose = extension(&[0x55, 0x1d, 37], seq(&[oid(&[0x55, 0x1d, 37, 0])]));
    let (is_ca, evil) = (extension(BASIC_CONSTRAINTS, seq(&[tlv(1, [0xff])])), sans(rng, "evil"));
    let mut extensions = Vec::from_iter(pick(rng, &[serving], &[!serving]).then(|| sans(rng, &node)));
    extensions.extend(pick(
        rng,
        &[vec![], vec![key_usage], vec![any_purpose], vec![extension(&[0x2a, 3], tlv(5, []))]],
        &[vec![is_ca], vec![evil.clone()]],
    ));
    let (request, evil) = (extension_request(&extensions), seq(&[evil]));
    let attributes = pick(
        rng,
        &[vec![request.clone()], vec![attribute(&[0x2a, 4], std::slice::from_ref(&evil)), request.clone()]],
        &[
            vec![request.clone(), attribute(EXTENSION_REQUEST, std::slice::from_ref(&evil))],
            vec![request.clone(), attribute(MICROSOFT_EXTENSION_REQUEST, std::slice::from_ref(&evil))],
            vec![attribute(EXTENSION_REQUEST, &[seq(&extensions), evil.clone()])],
            vec![request, seq(&[oid(EXTENSION_REQUEST), tlv(0x31, evil), tlv(5, [])])],
        ],
    );

    let signer = pick(rng, &Signer::ALL[..1], &Signer::ALL);
    let raw =
        Raw { subject, attributes, signer, tail: pick(rng, &[vec![]], &[vec![], tlv(5, [])]), ..Raw::new(&node, &[]) };
    let (own, other) = (pem(&raw.der()), pem(&Raw::new("admin", &[]).der()));
    let text = pick(
        rng,
        &[own.clone(), format!("\n{own}\n ")],
        &[format!("{own}{other}"), format!("{}{other}", own.replacen("\r\n", "\r\n!", 1)), format!("text\n{own}")],
    );

    let (csr, purpose) =
        if serving { (Csr::serving(&node, ["x"]), "server auth") } else { (Csr::bootstrap(&node), "client auth") };
    let more = pick(rng, &[None, Some("key encipherment")], &[Some("cert sign"), Some("any"), Some("signing")]);
    csr.named(&node).request(text).usages(["digital signature", purpose].into_iter().chain(more))
}

fn assert_issued_as_verified(csr: &CertificateSigningRequest, verified: &Request) {
    let (name, der) = (verified.node(), ::pem::parse(csr::certificate(csr).unwrap()).unwrap());
    let (_, certificate) = x509_parser::parse_x509_certificate(der.contents()).unwrap();
    assert_eq!(certificate.subject().to_string(), format!("O=system:nodes, CN=system:node:{name}"));

    let listed = certificate
        .subject_alternative_name()
        .unwrap()
        .map(|sans| sans.value.general_names.clone())
        .unwrap_or_default();
    let issued = listed.iter().map(|san| match *san {
        GeneralName::DNSName(name) => San::Dns(approver_core::DnsName::fold(name)),
        GeneralName::IPAddress(bytes) => San::Ip(
            <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .unwrap_or_else(|_| <[u8; 16]>::try_from(bytes).unwrap().into()),
        ),
        _ => panic!("{name} got {san}"),
    });
    assert_eq!(issued.collect::<BTreeSet<_>>(), verified.sans().iter().cloned().collect(), "{name}");

    let (purposes, serving) =
        (certificate.extended_key_usage().unwrap().unwrap().value, verified.kind() == Kind::Serving);
    assert_eq!(
        (purposes.server_auth, purposes.client_auth, purposes.any, purposes.other.len()),
        (serving, !serving, false, 0),
        "{name}"
    );
    let enciphers = csr.spec.usages.as_ref().unwrap().len() == 3;
    assert_eq!(
        (certificate.key_usage().unwrap().unwrap().value.flags, certificate.is_ca()),
        (if enciphers { 0b101 } else { 1 }, false),
        "{name}"
    );
}

#[tokio::test]
async fn every_certificate_that_we_approve_is_issued_exactly_as_verified() {
    let requests = std::env::var("LAB_REQUESTS").unwrap_or(BATCH.to_string());
    let (start, end) = requests.split_once("..").unwrap_or(("0", &requests));
    for first in (start.parse::<u64>().unwrap()..end.parse().unwrap()).step_by(BATCH as usize) {
        compare_with_the_signer(first..first + BATCH).await;
    }
}

async fn compare_with_the_signer(seeds: Range<u64>) {
    let (cluster, verified) = (Cluster::start().await, Arc::new(Mutex::new(HashMap::new())));
    let record = verified.clone();
    let approver = Approver::new(verifier_fn(move |request| {
        record.lock().unwrap().insert(request.node().to_string(), request.clone());
        Ok(Answer::proven("recorded"))
    }));
    let mut undecided: Vec<String> = stream::iter(seeds.clone())
        .map(|seed| cluster.try_file(generate(seed)))
        .buffer_unordered(16)
        .filter_map(async |filed| Some(filed.ok()?.name_any()))
        .collect()
        .await;
    let filed = undecided.len();

    let mut csrs = Vec::new();
    let all_decided = async {
        let is_decided = |state| !matches!(state, State::Pending | State::Approved);
        csrs = eventually("every request to be decided", async || {
            // To list them all takes a second, so first wait for every hundredth of those that were undecided.
            while let Some(name) = undecided.last() {
                if !is_decided(cluster.state(name).await) {
                    return None;
                }
                undecided.truncate(undecided.len().saturating_sub(100));
            }
            let csrs = cluster.all_csrs().await;
            undecided.extend(csrs.iter().filter(|csr| !is_decided(State::of(csr))).map(ResourceExt::name_any));
            undecided.is_empty().then_some(csrs)
        })
        .await;
    };
    let config = kubeconfig::at(cluster.admin_kubeconfig.as_ref(), None).await.unwrap();
    Controller::new(deciding_client(config).unwrap(), approver).run(all_decided).await.unwrap();

    let mut tally = BTreeMap::<String, usize>::new();
    for csr in &csrs {
        let name = csr.metadata.name.as_ref().unwrap();
        match State::of(csr) {
            State::Issued => assert_issued_as_verified(csr, &verified.lock().unwrap()[name]),
            state => assert_eq!(state, State::Denied, "{name}: {}", csr::refusal(csr)),
        }
        *tally
            .entry(csr::condition(csr, "Denied").map_or("Issued", |denied| denied.reason.as_ref().unwrap()).to_owned())
            .or_default() += 1;
    }
    println!("of the requests {seeds:?} the API server took {filed}: {tally:?}");
    assert!(
        tally["Issued"] > 1500
            && ["MalformedRequest", "BadSubject", "BadUsages", "ForbiddenSan"].iter().all(|reason| tally[*reason] > 50),
        "{tally:?}"
    );
}
