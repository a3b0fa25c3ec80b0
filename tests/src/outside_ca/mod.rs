//! A CA outside the cluster, which speaks both enrollment protocols over HTTPS and can misbehave.

mod https;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cms::cert::x509::Certificate;
use cms::content_info::ContentInfo;
use cms::signed_data::SignedData;
use der::{Any, Decode, Encode};
use rcgen::{CertificateSigningRequestParams, DnType, ExtendedKeyUsagePurpose, SanType};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use x509_parser::asn1_rs::{self, FromDer};
use x509_parser::prelude::{ParsedExtension, X509Certificate, X509CertificationRequest};

pub(crate) use self::https::acceptor;
use self::https::{Reply, Request};

use crate::proxy::background;
use crate::{Ca, new_key};

const PKCS7: &str =
    "Content-Type: application/pkcs7-mime; smime-type=certs-only\r\nContent-Transfer-Encoding: base64\r\n";

/// How one step misbehaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mischief {
    /// This status with a web page.
    Page(u16),
    /// Status 202, and a second to wait.
    Wait,
    /// A redirect to itself.
    Redirect,
    /// A reply of over 1 MiB.
    Huge,
    /// No answer, and nothing done.
    Stall,
    /// No answer, though the step is done.
    LoseReply,
    /// Replaces text in the reply.
    Edit(&'static str, &'static str),
    /// Issues for another key.
    OtherKey,
    /// Issues for another subject.
    OtherSubject,
    /// Issues from a CA other than the one that it shows.
    OtherIssuer,
    /// Adds a SAN that was not asked for.
    AddSan,
    /// Writes PKCS#7 with indefinite lengths.
    Ber,
}

/// What the CA knows, and how it behaves.
pub struct CaState {
    /// The one-time tokens that are not yet spent.
    pub tokens: HashSet<String>,
    /// How long its certificates last.
    pub lifetime: Duration,
    /// The step, as the last part of its path, and how it misbehaves.
    pub mischief: Option<(&'static str, Mischief)>,
    /// Every call so far, as its step and body.
    pub calls: Vec<(String, Vec<u8>)>,
    /// How many first certificates it has issued.
    pub enrolled: usize,
    /// How many renewals.
    pub renewed: usize,
    url: String,
    root: Ca,
    intermediate: Ca,
}

/// The running CA.
pub struct OutsideCa {
    /// Its address, with no path.
    pub url: String,
    /// The root of both its own certificate and those that it issues, as PEM.
    pub root: String,
    state: Arc<Mutex<CaState>>,
    _server: JoinSet<()>,
}

impl OutsideCa {
    /// The token that is good at the start, for the EST user `lab` too.
    pub const TOKEN: &str = "s3cret/+token=";

    /// Starts it.
    pub async fn start() -> Self {
        let (listener, root) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Ca::new("outside root"));
        let (url, root_pem) = (format!("https://{}", listener.local_addr().unwrap()), root.identity().certificate);
        let acceptor = acceptor(&root.loopback_server(), &root_pem);
        let state = Arc::new(Mutex::new(CaState {
            tokens: [Self::TOKEN.to_owned()].into(),
            lifetime: Duration::from_hours(1),
            mischief: None,
            calls: Vec::new(),
            enrolled: 0,
            renewed: 0,
            url: url.clone(),
            intermediate: root.intermediate("outside issuer"),
            root,
        }));
        let shared = state.clone();
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let state = shared.clone();
                connections.spawn(https::serve(acceptor.clone(), stream, move |request| {
                    state.lock().unwrap().handle(request)
                }));
            }
        };
        Self { url, root: root_pem, state, _server: background(accept) }
    }

    /// Its state, to read or change.
    pub fn state(&self) -> MutexGuard<'_, CaState> {
        self.state.lock().unwrap()
    }

    /// How often one step has been called.
    pub fn calls(&self, step: &str) -> usize {
        self.state().calls.iter().filter(|(called, _)| called == step).count()
    }
}

impl CaState {
    fn handle(&mut self, request: &Request) -> Option<Reply> {
        self.calls.push((request.step.clone(), request.body.clone()));
        let mischief = self.mischief.filter(|(step, _)| *step == request.step).map(|(_, mischief)| mischief);
        let reply = match mischief {
            Some(Mischief::Stall) => return None,
            Some(Mischief::Page(status)) => Reply(status, "", format!("<html>{}</html>", request.query)),
            Some(Mischief::Wait) => Reply(202, "Retry-After: 1\r\n", String::new()),
            Some(Mischief::Redirect) => Reply(307, "Location: /redirected\r\n", String::new()),
            Some(Mischief::Huge) => Reply(200, "", " ".repeat((1 << 20) + 1)),
            _ => self
                .answer(request, mischief)
                .unwrap_or_else(|error| Reply(403, "", json!({"code": 403, "error": error}).to_string())),
        };
        match mischief {
            Some(Mischief::LoseReply) => None,
            Some(Mischief::Edit(from, to)) => Some(Reply(reply.0, reply.1, reply.2.replace(from, to))),
            _ => Some(reply),
        }
    }

    fn answer(&mut self, request: &Request, mischief: Option<Mischief>) -> Result<Reply, String> {
        let (url, wanted) = (
            self.url.clone(),
            json!({"subject": "O=Acme,OU=Runtimes,L=Berlin,ST=Berlin,C=DE,CN=*Runtime*", "key-algorithm": "rsa2048"}),
        );
        let (root, intermediate) = (self.root.identity().certificate, self.intermediate.identity().certificate);
        match request.step.as_str() {
            "info" | "certificates" => self.spend(
                form_urlencoded::parse(request.query.as_bytes())
                    .find(|(name, _)| name == "token")
                    .unwrap_or_default()
                    .1
                    .into(),
            )?,
            "simpleenroll" => {
                let basic = request
                    .headers
                    .get("authorization")
                    .and_then(|value| BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok());
                self.spend(
                    String::from_utf8(basic.unwrap_or_default())
                        .unwrap()
                        .strip_prefix("lab:")
                        .ok_or("no such user")?
                        .to_owned(),
                )?;
            }
            "cacerts" => {}
            _ => drop(request.peer.as_ref().ok_or("a client certificate is needed")?),
        }
        Ok(match request.step.as_str() {
            "info" => {
                let second = format!("second-s3cret-{}", fastrand::u32(..));
                self.tokens.insert(second.clone());
                let info = json!({
                    "csrUrl": format!("{url}/certificates?token={second}"),
                    "api": {"infoUrl": format!("{url}/management")},
                    "certificate": wanted,
                });
                Reply(200, "", info.to_string())
            }
            "management" => Reply(
                200,
                "",
                json!({"urls": {"renewCertUrl": format!("{url}/renewals")}, "certificate": wanted}).to_string(),
            ),
            "certificates" | "renewals" => {
                let body: serde_json::Value = serde_json::from_slice(&request.body).unwrap();
                let csr = pem::parse(BASE64_STANDARD.decode(body["csr"].as_str().unwrap()).unwrap()).unwrap();
                let leaf = self.issue(request, csr.contents(), mischief);
                let [chain, leaf, root] =
                    [format!("{root}{leaf}{intermediate}"), leaf, root].map(|pem| BASE64_STANDARD.encode(pem));
                Reply(201, "", json!({"crt": chain, "clientCrt": leaf, "caCrt": root}).to_string())
            }
            "cacerts" => certs_only(&[root, intermediate], mischief),
            "simpleenroll" | "simplereenroll" => {
                assert_eq!(request.headers["content-type"], "application/pkcs10");
                let csr =
                    BASE64_STANDARD.decode(String::from_utf8_lossy(&request.body).replace(['\r', '\n'], "")).unwrap();
                if request.peer.as_ref().is_some_and(|current| !has_the_same_names(current, &csr)) {
                    return Err("the subject and SANs must be those of the current certificate".to_owned());
                }
                certs_only(&[self.issue(request, &csr, mischief)], mischief)
            }
            other => return Err(format!("no such step: {other}")),
        })
    }

    /// Like some real servers, it echoes what it was sent.
    fn spend(&mut self, token: String) -> Result<(), String> {
        self.tokens.remove(&token).then_some(()).ok_or(format!("the token {token} is wrong or spent"))
    }

    fn issue(&mut self, request: &Request, csr: &[u8], mischief: Option<Mischief>) -> String {
        *(if request.peer.is_some() { &mut self.renewed } else { &mut self.enrolled }) += 1;
        let CertificateSigningRequestParams { mut params, public_key, .. } =
            CertificateSigningRequestParams::from_der(&csr.into()).unwrap();
        params.not_before = rcgen::date_time_ymd(1970, 1, 1) + UNIX_EPOCH.elapsed().unwrap();
        params.not_after = params.not_before + self.lifetime;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if mischief == Some(Mischief::OtherSubject) {
            params.distinguished_name.push(DnType::CommonName, "someone else");
        }
        if mischief == Some(Mischief::AddSan) {
            params.subject_alt_names.push(SanType::URI("spiffe://example/prod".try_into().unwrap()));
        }
        match mischief {
            Some(Mischief::OtherKey) => self.intermediate.sign(&params, &new_key()),
            Some(Mischief::OtherIssuer) => Ca::new("outside issuer").sign(&params, &public_key),
            _ => self.intermediate.sign(&params, &public_key),
        }
    }
}

/// RFC 7030, 4.2.2.
fn has_the_same_names(certificate: &[u8], csr: &[u8]) -> bool {
    let (current, asked) =
        (X509Certificate::from_der(certificate).unwrap().1, X509CertificationRequest::from_der(csr).unwrap().1);
    let is_sans = |extension: &&ParsedExtension| matches!(extension, ParsedExtension::SubjectAlternativeName(_));
    let sans = current.extensions().iter().map(|extension| extension.parsed_extension()).find(is_sans);
    current.subject() == &asked.certification_request_info.subject
        && sans == asked.requested_extensions().into_iter().flatten().find(is_sans)
}

/// Gives the outer `levels` of constructed elements indefinite lengths.
fn indefinite(der: &[u8], levels: usize) -> Vec<u8> {
    if der.is_empty() || levels == 0 {
        return der.to_vec();
    }
    let (rest, first) = asn1_rs::Any::from_der(der).unwrap();
    let own = if first.header.is_constructed() {
        [&[der[0], 0x80], &indefinite(first.data, levels - 1)[..], &[0, 0]].concat()
    } else {
        der[..der.len() - rest.len()].to_vec()
    };
    [own, indefinite(rest, levels)].concat()
}

fn certs_only(pems: &[String], mischief: Option<Mischief>) -> Reply {
    let certificates: Vec<Certificate> =
        pems.iter().map(|text| Certificate::from_der(pem::parse(text).unwrap().contents()).unwrap()).collect();
    let mut info = ContentInfo::try_from(certificates).unwrap();
    // That adds an empty list of CRLs, which real servers leave out.
    info.content = Any::encode_from(&SignedData { crls: None, ..info.content.decode_as().unwrap() }).unwrap();
    let der = indefinite(&info.to_der().unwrap(), if mischief == Some(Mischief::Ber) { 4 } else { 0 });
    Reply(200, PKCS7, BASE64_STANDARD.encode(der))
}
