//! The approver inside someone else's operator, sharing its client, its metrics and its shutdown.
//!
//! This operator's own job is to count namespaces. Its replicas take turns to approve, by a Lease. It prints its metrics
//! when it stops, where a real one would serve them.

use std::error::Error;
use std::time::Duration;

use approver_aws::{Allow, AwsVerifier, Policy, SdkInventory};
use approver_core::{Approver, Controller, Election, cluster};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::{Api, Client, Config};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let client = cluster::deciding_client(Config::infer().await?)?;
    let (mut registry, shutdown) = (Registry::default(), CancellationToken::new());
    let namespaces = Gauge::default();
    registry.register("operator_namespaces", "Namespaces in the cluster", namespaces.clone());

    let policy = Policy::allowing([Allow::asg("workers")]);
    let aws = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    let inventory = SdkInventory::new(&aws, &policy).metrics(&mut registry);
    let approver = Approver::new(AwsVerifier::new(policy, inventory)?);
    let pod = std::env::var("HOSTNAME").unwrap_or_default();
    let election = Election::new(client.clone(), client.default_namespace(), "example-operator", &pod);
    let controller = Controller::new(client.clone(), approver).leadership(election.leadership()).metrics(&mut registry);

    let mut terminate = signal(SignalKind::terminate())?;
    let own_work = async {
        tokio::select! {
            _ = terminate.recv() => shutdown.cancel(),
            () = count_namespaces(client, namespaces) => {}
        }
        Ok(())
    };
    tokio::try_join!(election.during(controller.run(shutdown.cancelled())), own_work)?;

    let mut metrics = String::new();
    encode(&mut metrics, &registry)?;
    print!("{metrics}");
    Ok(())
}

async fn count_namespaces(client: Client, gauge: Gauge) {
    loop {
        if let Ok(list) = Api::<Namespace>::all(client.clone()).list_metadata(&ListParams::default()).await {
            gauge.set(list.items.len().try_into().unwrap_or(i64::MAX));
        }
        tokio::time::sleep(Duration::from_secs(60)).await;
    }
}
