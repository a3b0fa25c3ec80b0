//! Gathers what the [rules](crate::rules::verified) need to know about one Node.

use std::collections::BTreeSet;

use super::inquiry::Inquiry;
use crate::cluster::SlimNode;
use crate::records::Origin;
use crate::rules::verified::{self, Claims, Inspection};
use crate::{Approver, Look, NodeLabels, Objection, Request, San, Unavailable};

impl Approver {
    /// What [`Controller::verify_nodes`](crate::Controller::verify_nodes) would report of a Node that stays as it is:
    /// `NoMachine`, `FalseProviderId` or `FalseAddress`. It says nothing where the source fails or does not know.
    pub async fn inspect(&self, node: &SlimNode) -> Option<Objection> {
        self.inspect_at(node, Look::First).await?.0.finding(node.is_ready())
    }

    /// Also gives the keys of the labels that are another's to keep on this Node. `None` for a Node that is ignored.
    pub(crate) async fn inspect_at(&self, node: &SlimNode, look: Look) -> Option<(Inspection, BTreeSet<String>)> {
        let name = node.name.parse().ok().filter(|name| self.scope.check_node(name).is_ok())?;
        let request = Request::serving_by_node(&name, node.addresses.iter().map(|it| San::parse(it)).collect());
        let mut inquiry = Inquiry::new(self, &request, look);
        inquiry.asks_every_check = true;
        let facts = inquiry.finish().await;

        // Only a Node that is in doubt costs these calls.
        let found = facts.who.host().map(|host| &host.id);
        let is_gone = async |machine: &str| self.is_gone(machine, &Origin::default()).await;
        let claims = async {
            let named = node.provider_id.as_deref().and_then(|id| self.source()?.machine_with_provider_id(id));
            Ok::<_, Unavailable>(Claims {
                is_ready: node.is_ready(),
                provider: match named.filter(|named| found.is_some_and(|own| own != named)) {
                    Some(other) if node.is_ready() => Some((other, false)),
                    Some(other) => Some((other.clone(), is_gone(&other).await?)),
                    None => None,
                },
                is_labelled_one_gone: match node.verified_machine().filter(|_| found.is_none()) {
                    Some(machine) => is_gone(machine).await.unwrap_or(false),
                    None => true,
                },
                may_labelled_one_lack_names: (self.source().zip(node.verified_machine()))
                    .is_some_and(|(source, machine)| source.may_lack_names(machine)),
            })
        };
        let inspection = match claims.await {
            Ok(claims) => verified::inspect(&request, &facts, &claims, self.now()),
            Err(unavailable) => Inspection::Failed(unavailable.to_string()),
        };
        let copied = self.source().zip(found).into_iter().flat_map(|(source, id)| source.copied_label_keys(id));
        Some((inspection, copied.filter(|key| !key.starts_with(NodeLabels::PREFIX)).collect()))
    }
}
