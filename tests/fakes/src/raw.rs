//! Builds PKCS#10 requests byte by byte, for the shapes that no library would write.

use std::sync::LazyLock;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{self as lc, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};

pub const CN: &[u8] = &[0x55, 4, 3];
pub const O: &[u8] = &[0x55, 4, 10];
pub const OU: &[u8] = &[0x55, 4, 11];
pub const SAN: &[u8] = &[0x55, 0x1d, 17];
pub const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 19];
pub const EXTENSION_REQUEST: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 14];
pub const MICROSOFT_EXTENSION_REQUEST: &[u8] = &[0x2b, 6, 1, 4, 1, 0x82, 0x37, 2, 1, 14];

pub fn tlv(tag: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    let length = match content.len() {
        n @ 0..0x80 => vec![n as u8],
        n @ 0x80..0x100 => vec![0x81, n as u8],
        n @ 0x100..0x1_0000 => vec![0x82, (n >> 8) as u8, n as u8],
        n => vec![0x83, (n >> 16) as u8, (n >> 8) as u8, n as u8],
    };
    [&[tag], &length[..], content].concat()
}

pub fn seq(fields: &[Vec<u8>]) -> Vec<u8> {
    tlv(0x30, fields.concat())
}

pub fn oid(bytes: &[u8]) -> Vec<u8> {
    tlv(6, bytes)
}

/// One part of a subject, as a string of the type `tag`.
pub fn rdn(type_: &[u8], tag: u8, value: &str) -> Vec<u8> {
    tlv(0x31, seq(&[oid(type_), tlv(tag, value)]))
}

pub fn extension(type_: &[u8], value: Vec<u8>) -> Vec<u8> {
    seq(&[oid(type_), tlv(4, value)])
}

pub fn attribute(type_: &[u8], values: &[Vec<u8>]) -> Vec<u8> {
    seq(&[oid(type_), tlv(0x31, values.concat())])
}

pub fn extension_request(extensions: &[Vec<u8>]) -> Vec<u8> {
    attribute(EXTENSION_REQUEST, &[seq(extensions)])
}

pub fn dns(name: &str) -> Vec<u8> {
    tlv(0x82, name)
}

pub fn pem(der: &[u8]) -> String {
    pem::encode(&pem::Pem::new("CERTIFICATE REQUEST", der))
}

pub fn pkcs1(last: u8) -> Vec<u8> {
    oid(&[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, last])
}

pub fn bits(bytes: &[u8]) -> Vec<u8> {
    tlv(3, [&[0], bytes].concat())
}

pub fn ec_key(curve: &[u8], point: &[u8]) -> Vec<u8> {
    seq(&[seq(&[oid(&[0x2a, 0x86, 0x48, 0xce, 0x3d, 2, 1]), oid(curve)]), bits(point)])
}

pub fn rsa_key(key: &[u8]) -> Vec<u8> {
    seq(&[seq(&[pkcs1(1), tlv(5, [])]), bits(key)])
}

/// A key and a way of signing with it, with the hash's size in bits.
#[derive(Clone, Copy, Debug)]
pub enum Signer {
    Ecdsa { curve: u16, hash: u16 },
    Pkcs1(u16),
    Pss(u16),
    Ed25519,
}

impl Signer {
    pub const ALL: [Self; 12] = [
        Self::Ecdsa { curve: 256, hash: 256 },
        Self::Ecdsa { curve: 384, hash: 384 },
        Self::Ecdsa { curve: 521, hash: 256 },
        Self::Ecdsa { curve: 521, hash: 384 },
        Self::Ecdsa { curve: 521, hash: 512 },
        Self::Pkcs1(256),
        Self::Pkcs1(384),
        Self::Pkcs1(512),
        Self::Pss(256),
        Self::Pss(384),
        Self::Pss(512),
        Self::Ed25519,
    ];

    /// Signs what `message` makes of the public key. Returns that, the algorithm and the signature.
    fn sign(self, message: impl Fn(Vec<u8>) -> Vec<u8>) -> (Vec<u8>, Vec<u8>, Vec<u8>) {
        static RSA: LazyLock<RsaKeyPair> = LazyLock::new(|| RsaKeyPair::generate(KeySize::Rsa2048).unwrap());
        let (random, index) = (SystemRandom::new(), |hash: u16| usize::from(hash / 128 - 2));
        match self {
            Self::Ecdsa { curve, hash } => {
                let (scheme, curve): (_, &[u8]) = match (curve, hash) {
                    (256, _) => (&lc::ECDSA_P256_SHA256_ASN1_SIGNING, &[0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7]),
                    (384, _) => (&lc::ECDSA_P384_SHA384_ASN1_SIGNING, &[0x2b, 0x81, 4, 0, 0x22]),
                    (_, 256) => (&lc::ECDSA_P521_SHA256_ASN1_SIGNING, &[0x2b, 0x81, 4, 0, 0x23]),
                    (_, 384) => (&lc::ECDSA_P521_SHA384_ASN1_SIGNING, &[0x2b, 0x81, 4, 0, 0x23]),
                    (_, _) => (&lc::ECDSA_P521_SHA512_ASN1_SIGNING, &[0x2b, 0x81, 4, 0, 0x23]),
                };
                let key = EcdsaKeyPair::generate(scheme).unwrap();
                let message = message(ec_key(curve, key.public_key().as_ref()));
                let signature = key.sign(&random, &message).unwrap().as_ref().to_vec();
                (message, seq(&[oid(&[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2 + index(hash) as u8])]), signature)
            }
            Self::Pkcs1(hash) | Self::Pss(hash) => {
                let (padding, algorithm) = if matches!(self, Self::Pss(_)) {
                    let digest = seq(&[oid(&[0x60, 0x86, 0x48, 1, 0x65, 3, 4, 2, 1 + index(hash) as u8]), tlv(5, [])]);
                    let mask = seq(&[pkcs1(8), digest.clone()]);
                    let parameters = seq(&[tlv(0xa0, digest), tlv(0xa1, mask), tlv(0xa2, tlv(2, [(hash / 8) as u8]))]);
                    ([&lc::RSA_PSS_SHA256, &lc::RSA_PSS_SHA384, &lc::RSA_PSS_SHA512], seq(&[pkcs1(10), parameters]))
                } else {
                    let paddings = [&lc::RSA_PKCS1_SHA256, &lc::RSA_PKCS1_SHA384, &lc::RSA_PKCS1_SHA512];
                    (paddings, seq(&[pkcs1(11 + index(hash) as u8), tlv(5, [])]))
                };
                let (message, mut signature) = (message(rsa_key(RSA.public_key().as_ref())), vec![0; 256]);
                RSA.sign(padding[index(hash)], &random, &message, &mut signature).unwrap();
                (message, algorithm, signature)
            }
            Self::Ed25519 => {
                let (key, algorithm) = (Ed25519KeyPair::generate().unwrap(), seq(&[oid(&[0x2b, 0x65, 0x70])]));
                let message = message(seq(&[algorithm.clone(), bits(key.public_key().as_ref())]));
                let signature = key.sign(&message).as_ref().to_vec();
                (message, algorithm, signature)
            }
        }
    }
}

/// A request's parts. Whatever they are, they get a true signature.
#[derive(Clone, Debug)]
pub struct Raw {
    pub version: Vec<u8>,
    pub subject: Vec<Vec<u8>>,
    pub attributes: Vec<Vec<u8>>,
    /// Bytes after the attributes, inside what is signed.
    pub tail: Vec<u8>,
    pub signer: Signer,
    /// Stand in for the signer's own.
    pub key: Option<Vec<u8>>,
    pub algorithm: Option<Vec<u8>>,
}

impl Raw {
    pub fn new(node: &str, sans: &[Vec<u8>]) -> Self {
        Self {
            version: tlv(2, [0]),
            subject: vec![rdn(O, 0x13, "system:nodes"), rdn(CN, 0x0c, &format!("system:node:{node}"))],
            attributes: Vec::from_iter((!sans.is_empty()).then(|| extension_request(&[extension(SAN, seq(sans))]))),
            tail: Vec::new(),
            signer: Signer::ALL[0],
            key: None,
            algorithm: None,
        }
    }

    pub fn der(&self) -> Vec<u8> {
        let (info, algorithm, signature) = self.signer.sign(|key| {
            let (key, attributes) = (self.key.clone().unwrap_or(key), tlv(0xa0, self.attributes.concat()));
            seq(&[self.version.clone(), seq(&self.subject), key, attributes, self.tail.clone()])
        });
        seq(&[info, self.algorithm.clone().unwrap_or(algorithm), bits(&signature)])
    }
}
