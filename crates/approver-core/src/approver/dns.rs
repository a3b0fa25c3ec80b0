//! The check that DNS agrees with a serving request.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use async_trait::async_trait;
use dns_lookup::{LookupErrorKind, getaddrinfo};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::rules::optional::{self, IpPrefixes};
use crate::source::Host;
use crate::{Check, DnsName, Objection, Request, San, Unavailable};

const DEADLINE: Duration = Duration::from_secs(5);

/// Turns a name into addresses. A closure does, for tests.
#[async_trait]
pub trait Resolver: Send + Sync {
    /// The name's addresses: none if it is known to have none.
    async fn resolve(&self, name: &DnsName) -> Result<Vec<IpAddr>, Unavailable>;
}

#[async_trait]
impl<F: Fn(&DnsName) -> Result<Vec<IpAddr>, Unavailable> + Send + Sync> Resolver for F {
    async fn resolve(&self, name: &DnsName) -> Result<Vec<IpAddr>, Unavailable> {
        self(name)
    }
}

/// The operating system's resolver.
#[derive(Clone, Copy, Debug)]
pub struct SystemResolver;

#[async_trait]
impl Resolver for SystemResolver {
    async fn resolve(&self, name: &DnsName) -> Result<Vec<IpAddr>, Unavailable> {
        let failed = |cause: &dyn fmt::Display| Unavailable::new(format!("could not resolve {name}: {cause}"));
        // The standard library's look-up does not tell a missing name from a failure.
        let host = name.to_string();
        let look_up = move || {
            getaddrinfo(Some(&host), None, None).map(|found| found.flatten().map(|it| it.sockaddr.ip()).collect())
        };
        // #[gamma::skip(match_guard, match_arm, reason = "both failures hold, and no test may ask a real DNS server")]
        match spawn_blocking(look_up).await.map_err(|error| failed(&error))? {
            Ok(addresses) => Ok(addresses),
            Err(error) if matches!(error.kind(), LookupErrorKind::NoName | LookupErrorKind::NoData) => Ok(Vec::new()),
            Err(error) => Err(failed(&error)),
        }
    }
}

/// Holds a request unless each DNS SAN resolves, and only to the request's own IP SANs, if it has any.
#[derive(derive_more::Debug)]
#[debug("ResolveDns {{ prefixes: {prefixes:?}, .. }}")]
pub struct ResolveDns {
    resolver: Box<dyn Resolver>,
    prefixes: Option<IpPrefixes>,
}

impl ResolveDns {
    /// Checks with `resolver`. With `prefixes`, every resolved address must also be inside them.
    pub fn new(resolver: impl Resolver + 'static, prefixes: Option<IpPrefixes>) -> Self {
        Self { resolver: Box::new(resolver), prefixes }
    }

    async fn find_mismatch(&self, sans: &[San]) -> Result<Option<Objection>, Unavailable> {
        let asked = sans.iter().filter_map(San::address).collect();
        for san in sans {
            let San::Dns(name) = san else { continue };
            let resolved = match name.parse() {
                Ok(name) => self.resolver.resolve(&name).await?,
                Err(_) => Vec::new(),
            };
            if let Some(mismatch) = optional::check_resolved(san, &resolved, &asked, self.prefixes.as_ref()) {
                return Ok(Some(mismatch));
            }
        }
        Ok(None)
    }
}

#[async_trait]
impl Check for ResolveDns {
    async fn check(&self, request: &Request, _: Option<&Host>) -> Result<Option<Objection>, Unavailable> {
        let late = |_| Unavailable::new(format!("DNS gave no answer in {} s", DEADLINE.as_secs()));
        timeout(DEADLINE, self.find_mismatch(request.sans())).await.map_err(late)?
    }
}
