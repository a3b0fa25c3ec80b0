//! The optional checks, and the verifier for clusters with no cloud.

use std::net::IpAddr;

use approver_core::IpPrefix;
use approver_core::checks::{IpPrefixes, NodeNamePattern, PrimaryAddressesOnly, ResolveDns, Resolver, SystemResolver};
use approver_core::source::{Addresses, Host};
use approver_core::testing::Csr;
use approver_core::{Approver, DnsName, Pattern, San, Unavailable, async_trait};

use crate::Only;
use crate::common::host;
use crate::{outcome, trusting};

const APPROVED: &str = "approve AutoApproved";

fn prefixes() -> IpPrefixes {
    IpPrefixes(["10.0.0.0/16", "2001:db8::/64"].map(|prefix| prefix.parse().unwrap()).into())
}

fn zone(name: &DnsName) -> Result<Vec<IpAddr>, Unavailable> {
    match name.as_str() {
        "n1" => Ok(vec![[10, 0, 1, 5].into()]),
        "outside" => Ok(vec![[10, 0, 1, 5].into(), [192, 0, 2, 1].into()]),
        "broken" => Err(Unavailable::new("SERVFAIL")),
        _ => Ok(vec![]),
    }
}

async fn serving(approver: &Approver, node: &str, sans: &[&str]) -> String {
    outcome(approver, &Csr::serving(node, sans.iter().copied()).build()).await
}

#[tokio::test]
async fn a_name_pattern_is_anchored_across_its_alternatives() {
    let approver = trusting().check(r"a\d|b\d".parse::<NodeNamePattern>().unwrap());
    for (node, expected) in
        [("a1", APPROVED), ("b1", APPROVED), ("a1x", "hold NodeNameNotAllowed"), ("xb1", "hold NodeNameNotAllowed")]
    {
        assert_eq!(outcome(&approver, &Csr::bootstrap(node).build()).await, expected, "{node}");
    }
    assert!("a)|(b".parse::<NodeNamePattern>().is_err());
}

#[test]
fn patterns_are_equal_if_they_are_written_alike() {
    for (other, is_equal) in [("a*", true), ("b*", false)] {
        assert_eq!("a*".parse::<Pattern>().unwrap() == other.parse().unwrap(), is_equal);
        assert_eq!("a*".parse::<NodeNamePattern>().unwrap() == other.parse().unwrap(), is_equal);
    }
}

#[test]
fn a_pattern_that_is_too_long_empty_too_complex_or_malformed_is_refused_as_such() {
    assert!("a".repeat(16 << 10).parse::<Pattern>().is_ok());
    for (pattern, cause) in [
        ("a".repeat((16 << 10) + 1), "at most 16 KiB"),
        (String::new(), "such as gpu-*"),
        (format!("{}c{}", "{a,b".repeat(100), "}".repeat(100)), "simple enough"),
        ("[a".to_owned(), "unclosed"),
    ] {
        let error = pattern.parse::<Pattern>().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn every_address_must_be_inside_a_prefix() {
    let approver = trusting().check(prefixes());
    assert_eq!(serving(&approver, "n1", &["n1", "10.0.255.255", "2001:db8::5"]).await, APPROVED);
    for outside in ["10.1.0.0", "2001:db8:0:1::5", "::ffff:192.0.2.1"] {
        assert_eq!(serving(&approver, "n1", &["10.0.1.5", outside]).await, "hold IpNotAllowed");
    }
    for bad in ["2001:db8:1:3/64", "10.0.0.0", "10.0.0.0/33", "010.0.0.0/8"] {
        assert!(bad.parse::<IpPrefix>().unwrap_err().to_string().contains(bad));
    }
}

#[tokio::test]
async fn names_must_resolve_to_the_requests_own_addresses() {
    let approver = trusting().check(ResolveDns::new(zone, Some(prefixes())));
    for (sans, expected) in [
        (&["n1", "10.0.1.5", "10.0.1.6"][..], APPROVED),
        (&["n1"], APPROVED),
        (&["n1", "10.0.1.6"], "hold DnsMismatch"),
        (&["n1", "missing"], "hold DnsMismatch"),
        (&["not a name"], "hold DnsMismatch"),
        (&["outside"], "hold DnsMismatch"),
        (&["broken"], "hold Unavailable"),
    ] {
        assert_eq!(serving(&approver, "n1", sans).await, expected, "{sans:?}");
    }
    let own = SystemResolver.resolve(&"localhost".parse().unwrap()).await.unwrap();
    assert!(!own.is_empty() && own.iter().all(IpAddr::is_loopback), "{own:?}");
}

#[tokio::test(start_paused = true)]
async fn dns_that_times_out_holds() {
    struct Hangs;

    #[async_trait]
    impl Resolver for Hangs {
        async fn resolve(&self, _: &DnsName) -> Result<Vec<IpAddr>, Unavailable> {
            std::future::pending().await
        }
    }

    assert_eq!(serving(&trusting().check(ResolveDns::new(Hangs, None)), "n1", &["n1"]).await, "hold Unavailable");
}

#[tokio::test]
async fn whichever_checks_are_off_every_other_still_applies() {
    let each_breaks_one = [
        ("x1", &["10.0.1.5"][..], "hold NodeNameNotAllowed"),
        ("n1", &["192.0.2.1"], "hold IpNotAllowed"),
        ("n1", &["missing"], "hold DnsMismatch"),
        ("n1", &["10.0.1.77"], "hold AddressNotPrimary"),
    ];
    for switches in 0..16 {
        let is_on = |check: usize| switches >> check & 1 == 1;
        let mut approver = Approver::new(Only(|| {
            let mut addresses = Addresses::listed(["10.0.1.5", "192.0.2.1", "missing"].map(San::parse));
            addresses.secondary = vec![San::parse("10.0.1.77")];
            Host { addresses, ..host("own", &["n1", "x1"]) }
        }));
        for check in (0..4).filter(|&check| is_on(check)) {
            approver = match check {
                0 => approver.check(r"n\d".parse::<NodeNamePattern>().unwrap()),
                1 => approver.check(prefixes()),
                2 => approver.check(ResolveDns::new(zone, None)),
                _ => approver.check(PrimaryAddressesOnly),
            };
        }
        for (check, (node, sans, held)) in each_breaks_one.into_iter().enumerate() {
            assert_eq!(
                serving(&approver, node, sans).await,
                if is_on(check) { held } else { APPROVED },
                "{switches:04b}"
            );
        }
    }
}

#[tokio::test]
async fn a_bare_verifiers_word_earns_no_reserved_address() {
    let approver = trusting().reserve(["10.96.0.0/12".parse().unwrap()]);
    for (address, expected) in [("10.96.0.1", "hold SanReserved"), ("10.0.1.5", APPROVED)] {
        assert_eq!(serving(&approver, "n1", &[address]).await, expected);
    }
}
