//! Rule 2: the accepted keys and hashes, and the self-signature that shows the requester holds the key.

use aws_lc_rs::signature::{self as lc, UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::asn1_rs::{Oid, oid};
use x509_parser::oid_registry as oid;
use x509_parser::signature_algorithm::RsaSsaPssParams;

use crate::request::der::{self, Element, malformed};
use crate::request::pkcs10::Signed;
use crate::{Objection, Reason};

/// The upper bound is the most that aws-lc-rs verifies.
const RSA_BITS: std::ops::RangeInclusive<usize> = 2048..=8192;

const CURVES: [(Oid<'static>, Key); 3] =
    [(oid::OID_EC_P256, Key::P256), (oid::OID_NIST_EC_P384, Key::P384), (oid::OID_NIST_EC_P521, Key::P521)];

/// DSA, P-192, P-224 and secp256k1. Any other type that is not accepted may well be sound.
const REFUSED: [Oid<'static>; 4] =
    [oid::OID_KEY_TYPE_DSA, oid!(1.2.840.10045.3.1.1), oid!(1.3.132.0.33), oid!(1.3.132.0.10)];

const HASHES: [(Oid<'static>, Hash); 3] = [
    (oid::OID_NIST_HASH_SHA256, Hash::Sha256),
    (oid::OID_NIST_HASH_SHA384, Hash::Sha384),
    (oid::OID_NIST_HASH_SHA512, Hash::Sha512),
];

/// All but RSA-PSS, which names its hash in its parameters.
const SCHEMES: [(Oid<'static>, Scheme); 7] = [
    (oid::OID_SIG_ECDSA_WITH_SHA256, Scheme::Ecdsa(Hash::Sha256)),
    (oid::OID_SIG_ECDSA_WITH_SHA384, Scheme::Ecdsa(Hash::Sha384)),
    (oid::OID_SIG_ECDSA_WITH_SHA512, Scheme::Ecdsa(Hash::Sha512)),
    (oid::OID_PKCS1_SHA256WITHRSA, Scheme::Pkcs1(Hash::Sha256)),
    (oid::OID_PKCS1_SHA384WITHRSA, Scheme::Pkcs1(Hash::Sha384)),
    (oid::OID_PKCS1_SHA512WITHRSA, Scheme::Pkcs1(Hash::Sha512)),
    (oid::OID_SIG_ED25519, Scheme::Ed25519),
];

#[derive(Clone, Copy)]
enum Key {
    Rsa,
    P256,
    P384,
    P521,
    Ed25519,
}

#[derive(Clone, Copy)]
enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Clone, Copy)]
enum Scheme {
    Pkcs1(Hash),
    Pss(Hash),
    Ecdsa(Hash),
    Ed25519,
}

pub(super) fn check(signed: &Signed<'_>) -> Result<(), Objection> {
    algorithm(key(signed)?, scheme(signed)?)
        .and_then(|algorithm| {
            UnparsedPublicKey::new(algorithm, signed.key).verify(signed.message, signed.signature).ok()
        })
        .ok_or_else(|| malformed("the request's signature was not made with its own key").into())
}

fn key(signed: &Signed<'_>) -> Result<Key, Objection> {
    let describe = |found: String| {
        format!("the key is {found}; expected RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519")
    };
    let family = &signed.key_type.algorithm;
    if *family == oid::OID_PKCS1_RSAENCRYPTION {
        let bits = rsa_bits(signed.key)?;
        let weak = || Objection::no_kubelets(Reason::WEAK_KEY, describe(format!("RSA of {bits} bits")));
        return RSA_BITS.contains(&bits).then_some(Key::Rsa).ok_or_else(weak);
    }
    let parameters = signed.key_type.parameters.as_ref().filter(|_| *family == oid::OID_KEY_TYPE_EC_PUBLIC_KEY);
    let curve = parameters.and_then(|parameters| parameters.as_oid().ok());
    let key = match &curve {
        Some(curve) => find(curve, CURVES),
        None => (*family == oid::OID_SIG_ED25519).then_some(Key::Ed25519),
    };
    key.ok_or_else(|| {
        let type_ = curve.as_ref().unwrap_or(family);
        let message = describe(format!("of type {type_}"));
        if REFUSED.contains(type_) {
            Objection::no_kubelets(Reason::WEAK_KEY, message)
        } else {
            Objection::hold(Reason::UNKNOWN_KEY_TYPE, message)
        }
    })
}

fn scheme(signed: &Signed<'_>) -> Result<Scheme, Objection> {
    let named = &signed.signature_type.algorithm;
    let scheme =
        if *named == oid::OID_PKCS1_RSASSAPSS { pss_hash(signed).map(Scheme::Pss) } else { find(named, SCHEMES) };
    scheme.ok_or_else(|| {
        let message = format!("the signature is of type {named}; expected Ed25519, SHA-256, SHA-384 or SHA-512");
        Objection::no_kubelets(Reason::WEAK_KEY, message)
    })
}

fn pss_hash(signed: &Signed<'_>) -> Option<Hash> {
    let parameters = RsaSsaPssParams::try_from(signed.signature_type.parameters.as_ref()?).ok()?;
    find(parameters.hash_algorithm_oid(), HASHES)
}

fn find<T>(wanted: &Oid<'_>, table: impl IntoIterator<Item = (Oid<'static>, T)>) -> Option<T> {
    table.into_iter().find(|(known, _)| known == wanted).map(|(_, value)| value)
}

/// Counts from the highest set bit, so that leading zeros do not flatter a short key.
fn rsa_bits(key: &[u8]) -> Result<usize, Objection> {
    let [modulus, _exponent] = Element::only(key)?.fields()?;
    let mut digits = modulus.expect(der::INTEGER)?.iter().skip_while(|&&byte| byte == 0);
    Ok(digits.next().map_or(0, |top| top.ilog2() as usize + 1 + 8 * digits.count()))
}

fn algorithm(key: Key, scheme: Scheme) -> Option<&'static dyn VerificationAlgorithm> {
    use Hash::{Sha256, Sha384, Sha512};
    Some(match (key, scheme) {
        (Key::Rsa, Scheme::Pkcs1(Sha256)) => &lc::RSA_PKCS1_2048_8192_SHA256,
        (Key::Rsa, Scheme::Pkcs1(Sha384)) => &lc::RSA_PKCS1_2048_8192_SHA384,
        (Key::Rsa, Scheme::Pkcs1(Sha512)) => &lc::RSA_PKCS1_2048_8192_SHA512,
        (Key::Rsa, Scheme::Pss(Sha256)) => &lc::RSA_PSS_2048_8192_SHA256,
        (Key::Rsa, Scheme::Pss(Sha384)) => &lc::RSA_PSS_2048_8192_SHA384,
        (Key::Rsa, Scheme::Pss(Sha512)) => &lc::RSA_PSS_2048_8192_SHA512,
        (Key::P256, Scheme::Ecdsa(Sha256)) => &lc::ECDSA_P256_SHA256_ASN1,
        (Key::P256, Scheme::Ecdsa(Sha384)) => &lc::ECDSA_P256_SHA384_ASN1,
        (Key::P256, Scheme::Ecdsa(Sha512)) => &lc::ECDSA_P256_SHA512_ASN1,
        (Key::P384, Scheme::Ecdsa(Sha256)) => &lc::ECDSA_P384_SHA256_ASN1,
        (Key::P384, Scheme::Ecdsa(Sha384)) => &lc::ECDSA_P384_SHA384_ASN1,
        (Key::P384, Scheme::Ecdsa(Sha512)) => &lc::ECDSA_P384_SHA512_ASN1,
        (Key::P521, Scheme::Ecdsa(Sha256)) => &lc::ECDSA_P521_SHA256_ASN1,
        (Key::P521, Scheme::Ecdsa(Sha384)) => &lc::ECDSA_P521_SHA384_ASN1,
        (Key::P521, Scheme::Ecdsa(Sha512)) => &lc::ECDSA_P521_SHA512_ASN1,
        (Key::Ed25519, Scheme::Ed25519) => &lc::ED25519,
        _ => return None,
    })
}
