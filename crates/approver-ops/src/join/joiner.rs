//! Files the attested request, and waits for its certificate.

use anyhow::{Context, Result, bail};
use approver_core::NodeName;
use approver_core::cluster::{self, Objects};
use approver_core::csr::{self, CLIENT_SIGNER, CertificateSigningRequest, State};
use approver_core::text::printable;
use aws_config::SdkConfig;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Event;
use kube::api::PostParams;
use kube::{Api, Client};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::store::Store;
use super::{Join, POLL, metadata};
use crate::kubelet;
use crate::output::Progress;
use crate::sources::aws::connect;

/// A request that is approved at once should cause no talk of holds.
const QUIET_POLLS: u32 = 4;

pub(super) async fn certify(
    join: &Join,
    client: Client,
    node: &NodeName,
    store: &Store<'_>,
    progress: &mut Progress<'_>,
) -> Result<()> {
    progress.awaits("the AWS region");
    let (sdk, _) = metadata::patiently(progress, || connect::settings(join.region.as_ref())).await?;
    let room = store.reserve()?;

    let key = kubelet::new_key()?;
    let request = kubelet::request(CLIENT_SIGNER, node.as_str(), Vec::new(), &key)?;
    let mut joiner = Joiner { join, client, sdk, request, filed: None, polls: 0 };
    loop {
        match joiner.step(progress).await {
            Ok(Some(certificate)) => {
                drop(room);
                return store.save(&certificate, &key);
            }
            Ok(None) => {}
            Err(error) => progress.ride_out(error)?,
        }
        sleep(POLL.delay(joiner.polls)).await;
        joiner.polls = joiner.polls.saturating_add(1);
    }
}

/// What is read of an Event.
#[derive(Deserialize)]
struct Told {
    metadata: Created,
    reason: String,
    message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Created {
    creation_timestamp: jiff::Timestamp,
}

struct Joiner<'a> {
    join: &'a Join,
    client: Client,
    sdk: SdkConfig,
    request: CertificateSigningRequest,
    /// The name of the CSR that we are waiting on, and when its proof was made.
    filed: Option<(String, Instant)>,
    polls: u32,
}

impl Joiner<'_> {
    /// Files the request or looks at it, and returns the certificate once there is one.
    async fn step(&mut self, progress: &mut Progress<'_>) -> Result<Option<Vec<u8>>> {
        let csrs = Api::<CertificateSigningRequest>::all(self.client.clone());
        progress.awaits("its certificate");
        if let Some((name, signed_at)) = &self.filed
            && let Some(csr) = cluster::call("read the CSR", csrs.get_opt(name)).await?
        {
            match State::of(&csr) {
                State::Issued => return Ok(csr::certificate(&csr).map(<[u8]>::to_vec)),
                state @ (State::Denied | State::Failed) => bail!("{name} is {state}: {}", csr::refusal(&csr)),
                State::Approved => {
                    progress.say(format!("{name} is approved; waiting for the signer"));
                    return Ok(None);
                }
                State::Pending if signed_at.elapsed() < self.join.sign_afresh_after => {
                    if self.polls >= QUIET_POLLS {
                        progress.say(self.explain_hold(name).await);
                    }
                    return Ok(None);
                }
                State::Pending => {}
            }
        }

        // A bootstrap token cannot change a CSR, so a new proof needs a new one.
        let mut csr = self.request.clone();
        csr.metadata.generate_name = Some("join-".to_owned());
        progress.awaits("AWS credentials");
        let credentials = metadata::patiently(progress, || connect::credentials(&self.sdk)).await?;
        approver_aws::attest(&mut csr, &self.join.cluster_id, &self.sdk, credentials)?;
        progress.awaits("the API server to take the request");
        let name = cluster::call("file the CSR", csrs.create(&PostParams::default(), &csr)).await?.metadata.name;
        let name = name.context("the API server gave the CSR no name")?;
        progress.say(format!("filed {name}"));
        progress.awaits("its certificate");
        self.filed = Some((name, Instant::now()));
        self.polls = 0;
        Ok(None)
    }

    /// A bootstrap token can rarely read Events.
    async fn explain_hold(&self, name: &str) -> String {
        let events = Objects::<Told>::of(Api::<Event>::namespaced(self.client.clone(), "default"));
        let readable =
            events.fields(&format!("involvedObject.name={name}")).list().filter_map(async |it| it.ok()?.ok());
        let later = async |last: Option<Told>, next: Told| {
            last.into_iter().chain([next]).max_by_key(|it| it.metadata.creation_timestamp)
        };
        match readable.fold(None, later).await {
            Some(Told { reason, message, .. }) => {
                format!("{name} is held: {}", printable(&format!("{reason}: {message}"), 1000))
            }
            None => format!("{name} is pending; an admin can see why with `kube-approver check {name}`"),
        }
    }
}
