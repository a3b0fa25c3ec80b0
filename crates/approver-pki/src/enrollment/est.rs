//! Enrollment over Secure Transport, RFC 7030.

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::ByteString;
use reqwest::Url;
use reqwest::header::CONTENT_TYPE;
use x509_parser::asn1_rs::{Any, Class, FromBer, Tag};

use super::EnrollmentSpec;
use super::authority::{Authority, DEFAULT_RSA_BITS, Issued, Terms};
use super::http::{Https, bad_reply, bad_spec, decode};
use crate::subject::Subject;
use crate::{Certificate, Error};

const WELL_KNOWN: &str = "/.well-known/est";

pub(super) struct Est {
    username: String,
    subject: Subject,
}

impl Est {
    pub(super) fn new(spec: &EnrollmentSpec) -> Result<Self, Error> {
        let subject = spec.subject.as_deref().ok_or_else(|| bad_spec("est needs spec.subject"))?;
        Ok(Self { username: spec.username.clone().unwrap_or_default(), subject: Subject::parse(subject)? })
    }
}

/// `spec.url` is the server, or the well-known path on it with or without a CA's label.
fn operation(https: &Https, name: &str) -> Url {
    let (mut url, path) = (https.base.clone(), https.base.path().trim_end_matches('/'));
    url.set_path(&format!("{path}{}/{name}", if path.contains(WELL_KNOWN) { "" } else { WELL_KNOWN }));
    url
}

fn terms(https: &Https, subject: &Subject, submit: &str) -> Terms {
    Terms {
        subject: subject.clone(),
        sans: None,
        rsa_bits: DEFAULT_RSA_BITS,
        submit_url: operation(https, submit).into(),
        management_url: operation(https, "").into(),
    }
}

async fn authorities(https: &Https) -> Result<Vec<Certificate>, Error> {
    certs_only(&https.send(https.client.get(operation(https, "cacerts"))).await?)
}

#[async_trait]
impl Authority for Est {
    async fn first_terms(&self, https: &Https) -> Result<Terms, Error> {
        Ok(terms(https, &self.subject, "simpleenroll"))
    }

    async fn next_terms(&self, https: &Https, _: &str, current: &Certificate) -> Result<Terms, Error> {
        authorities(https).await?;
        // RFC 7030, 4.2.2: the same subject and SANs, whoever chose them.
        Ok(Terms { sans: current.sans.clone().map(ByteString), ..terms(https, &current.subject, "simplereenroll") })
    }

    async fn submit(&self, https: &Https, terms: &Terms, request: &[u8]) -> Result<Issued, Error> {
        // First, so that nothing can fail between the token's spending and the certificate's storing.
        let authorities = authorities(https).await?;
        // Servers built on OpenSSL read base64 only in lines.
        let lines: String = request.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\r\n").collect();
        let mut post = https.client.post(https.follow(&terms.submit_url)?).body(lines);
        post = post.header(CONTENT_TYPE, "application/pkcs10").header("Content-Transfer-Encoding", "base64");
        if let Some(token) = &https.token {
            post = post.basic_auth(&self.username, Some(token));
        }
        Ok(Issued { certificates: certs_only(&https.send(post).await?)?, authorities })
    }
}

/// PKCS#7 may be BER, as BouncyCastle writes it. The certificates inside are DER.
fn certs_only(body: &[u8]) -> Result<Vec<Certificate>, Error> {
    let reply = decode("the reply", body)?;
    let find = || {
        let (_, content_info) = Any::from_ber(&reply).ok().filter(|(rest, _)| rest.is_empty())?;
        let (_, signed_data) = Any::from_ber(field_zero(&content_info)?).ok()?;
        elements(field_zero(&signed_data)?)
    };
    let certificates = find().ok_or_else(|| bad_reply("the reply is not certs-only PKCS#7"))?;
    let read = |der: &[u8]| Certificate::from_der(der.to_vec()).map_err(|error| bad_reply(error.message));
    certificates.into_iter().map(read).collect()
}

/// The contents of a sequence's field `[0]`.
fn field_zero<'a>(sequence: &Any<'a>) -> Option<&'a [u8]> {
    let mut fields = elements(sequence.data)?.into_iter().filter_map(|field| Some(Any::from_ber(field).ok()?.1));
    fields.find(|field| (field.class(), field.tag()) == (Class::ContextSpecific, Tag(0))).map(|field| field.data)
}

fn elements(mut contents: &[u8]) -> Option<Vec<&[u8]>> {
    let mut elements = Vec::new();
    while !contents.is_empty() {
        let (rest, _) = Any::from_ber(contents).ok()?;
        elements.push(contents.split_off(..contents.len() - rest.len())?);
    }
    Some(elements)
}

#[test]
fn a_reply_that_nests_without_end_or_is_cut_short_is_refused() {
    for reply in [[0x30, 0x80].repeat(300_000), vec![0x30, 0x80, 0xa0, 0x80, 0x30], vec![0x30, 0], Vec::new()] {
        assert_eq!(certs_only(BASE64_STANDARD.encode(reply).as_bytes()).unwrap_err().reason(), "BadReply");
    }
}
