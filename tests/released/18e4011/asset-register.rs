//! A `Verifier` for machines in racks: a register gives each one's serial number, bootstrap token and address.
//!
//! It judges four samples, or with `run` decides the requests of the cluster in `KUBECONFIG`, and records them.

use std::collections::HashMap;
use std::error::Error;
use std::net::IpAddr;

use approver_core::identity::Records;
use approver_core::testing::{Csr, no_nodes};
use approver_core::{
    Answer, Approver, Context, Controller, Kind, Machine, Objection, Reason, Request, San, Unavailable, Verifier,
    async_trait,
};

const NOT_REGISTERED: Reason = Reason::new("NotRegistered");

struct Asset {
    serial: &'static str,
    token_user: &'static str,
    address: IpAddr,
}

struct Register(HashMap<&'static str, Asset>);

#[async_trait]
impl Verifier for Register {
    async fn verify(&self, request: &Request, _: &Context<'_>) -> Result<Answer, Unavailable> {
        // A register in a database would return `Unavailable` when that is down.
        let node = request.node();
        let Some(asset) = self.0.get(node.as_str()) else {
            return Ok(Objection::hold(NOT_REGISTERED, format!("{node} is not in the register")).into());
        };
        // For a renewal or a serving request, the approver has seen that the node itself is asking.
        if request.kind() == Kind::Bootstrap && request.requester().username() != asset.token_user {
            return Ok(Objection::hold(Reason::REQUESTER_NOT_PROVEN, format!("that is not {node}'s token")).into());
        }
        let own = [San::Dns(node.to_string()), San::Ip(asset.address)];
        Ok(match request.sans().iter().find(|san| !own.contains(san)) {
            Some(san) => Objection::deny(Reason::SAN_NOT_OWNED, format!("{san} is not {node}'s")).into(),
            None => Answer::proven(format!("{node} is in the register")).about(Machine::named(asset.serial)),
        })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let asset = Asset { serial: "sn-4711", token_user: "system:bootstrap:rack01", address: [192, 0, 2, 1].into() };
    let approver = Approver::new(Register(HashMap::from([("rack-1", asset)])));
    if std::env::args().nth(1).as_deref() == Some("run") {
        let client = kube::Client::try_default().await?;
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
