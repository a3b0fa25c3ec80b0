//! A `Source` for machines in racks: a register gives each one's serial number, bootstrap token and address.
//!
//! It judges four samples, or with `run` decides the requests of the cluster in `KUBECONFIG`, and records them.

use std::error::Error;
use std::net::IpAddr;

use approver_core::identity::{Origin, Records};
use approver_core::source::*;
use approver_core::testing::{Csr, no_nodes};
use approver_core::{Approver, Context, Controller, Reason, Request, San, Unavailable, async_trait, cluster};

const TOKEN: Proof = Proof { code: "Token", phrase: "its own token" };

struct Asset {
    name: String,
    serial: String,
    token_user: String,
    address: IpAddr,
}

/// What a query of the register's database would give.
struct Register(Result<Vec<Asset>, Unavailable>);

#[async_trait]
impl Source for Register {
    async fn find(&self, request: &Request, _: &Context<'_>) -> Result<Found, Unavailable> {
        let (assets, node) = (self.0.as_ref().map_err(Clone::clone)?, request.node());
        let Some(asset) = assets.iter().find(|asset| asset.name == node.as_str()) else {
            return Ok(Found::Nothing(Gap::new(
                Reason::new("NotRegistered"),
                format!("{node} is not in the register"),
            )));
        };
        let has_its_token = request.requester().username() == asset.token_user;
        Ok(Found::ByName(vec![Host {
            id: asset.serial.clone(),
            place: Place::default(),
            names: Names::assigned([node.clone()]),
            addresses: Addresses::listed([San::Ip(asset.address)]),
            completeness: Completeness::Complete,
            started: None,
            first_started: None,
            admission: Admission::By("the register".into()),
            labels: Default::default(),
            activity: Activity::Active,
            binding: if has_its_token {
                Binding::Proven(TOKEN)
            } else {
                Binding::NotYet("that is not its token".into())
            },
        }]))
    }

    async fn fate(&self, serial: &str, _: &Origin) -> Result<Fate, Unavailable> {
        let assets = self.0.as_ref().map_err(Clone::clone)?;
        Ok(if assets.iter().any(|asset| asset.serial == serial) { Fate::Alive } else { Fate::Gone })
    }

    fn replayable_proof(&self, _: &Request) -> Option<String> {
        None
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let [name, serial, token_user] = ["rack-1", "sn-4711", "system:bootstrap:rack01"].map(String::from);
    let approver = Approver::new(Register(Ok(vec![Asset { name, serial, token_user, address: "192.0.2.1".parse()? }])));
    if std::env::args().nth(1).as_deref() == Some("run") {
        let client = cluster::deciding_client(kube::Config::infer().await?)?;
        let approver = approver.record_identities(Records::of(&client));
        return Ok(Controller::new(client, approver).run(std::future::pending()).await?);
    }
    for csr in [
        Csr::bootstrap("rack-1").by("system:bootstrap:rack01", ["system:bootstrappers"]),
        Csr::bootstrap("rack-1"),
        Csr::bootstrap("rack-2"),
        Csr::serving("rack-1", ["rack-1", "192.0.2.2"]),
    ] {
        let decision = approver.evaluate(&csr.build(), &no_nodes()).await;
        println!("{} {}: {}", decision.verdict, decision.reason, decision.message);
    }
    Ok(())
}

#[cfg(test)]
mod conformance;
