//! The config that `init` prints, with its comments.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use approver_aws::{Account, ClusterId, Policy, Role};
use approver_core::text::printable;

use super::placement::{Field, Placed};
use crate::init::{indent, scalar};
use crate::nodes::Node;
use crate::output::count;

pub(super) struct Draft<'a> {
    pub(super) base: &'a Policy,
    pub(super) placed: &'a [Placed<'a>],
    /// The Nodes that are no instances.
    pub(super) foreign: &'a [&'a Node],
    pub(super) roles: Vec<Result<Role, String>>,
    /// `None` on EKS, where nodes ask for no client certificate.
    pub(super) cluster_id: Option<ClusterId>,
}

impl Draft<'_> {
    pub(super) fn config(&self) -> String {
        let mut lines = vec![format!("# Drafted by `kube-approver init` from {}.", count(self.placed.len(), "Node"))];
        if self.cluster_id.is_none() {
            lines.push("# On EKS, IAM lets nodes in. They ask only for serving certificates.".to_owned());
            lines.push("signers: serving".to_owned());
        }
        let ignored = self.foreign.iter().map(|node| {
            let kind = ["fargate-", "hyperpod-", "mi-"].into_iter().find(|prefix| node.slim.name.starts_with(prefix));
            kind.map_or_else(|| node.slim.name.clone(), |prefix| format!("{prefix}*"))
        });
        lines.extend(sequence(
            "ignoreNodes",
            "These say that they are Fargate, HyperPod, hybrid or virtual Nodes.",
            ignored,
        ));
        let aws = [self.places(), self.proof(), self.allow()].concat();
        format!("{}\naws:\n{}", lines.join("\n"), indent(aws.iter().map(String::as_str)))
    }

    fn places(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.base.region.iter().map(|region| format!("region: {region}")));
        if !self.base.accounts.is_empty() {
            lines.push("accounts:".to_owned());
        }
        for Account { role_arn, external_id, region, .. } in &self.base.accounts {
            let fields = (role_arn.iter().map(|role| ("roleArn", role.to_string())))
                .chain(external_id.iter().map(|id| ("externalId", id.clone())))
                .chain(region.iter().map(|region| ("region", region.to_string())));
            lines.push(item(&Vec::from_iter(fields)));
        }
        let vpcs = self.placed.iter().filter_map(|it| it.instance.vpc_id.as_ref());
        lines.extend(sequence("vpcIds", "No instance of another VPC can join.", vpcs));
        let domains = self.placed.iter().flat_map(Placed::domains);
        lines.extend(sequence("domains", "Nodes have their host names under these too.", domains));
        lines.extend(self.base.node_name_tag.iter().map(|key| format!("nodeNameTag: {}", scalar(key))));
        lines
    }

    /// A list of roles that left one out would hold that role's nodes, so it is all of them or none.
    fn proof(&self) -> Vec<String> {
        let concerns = Vec::from_iter(self.roles.iter().filter_map(|role| role.as_ref().err()));
        let is_sound = concerns.is_empty() && !self.roles.is_empty();
        let roles = BTreeSet::from_iter(self.roles.iter().flatten().map(scalar));
        let mut settings = vec![format!("nodeRoles: [{}]", Vec::from_iter(roles).join(", "))];
        let mut lines = Vec::new();
        if let Some(id) = &self.cluster_id {
            lines.extend([
                "# New nodes must prove which instance they are, and a shared bootstrap token does not.".to_owned(),
                "# Give each a token of its own, or run this on it before `kubeadm join`, with the same arguments:"
                    .to_owned(),
                format!("#   kube-approver join --cluster-id {id}"),
            ]);
            settings.insert(0, format!("clusterId: {}", scalar(id)));
        }
        if is_sound {
            lines.push(
                "# The roles of the Nodes' instance profiles. Each trusts only EC2, and must stay so.".to_owned(),
            );
            return [lines, settings].concat();
        }
        lines.push(
            "# No instance's role proves anything until all are listed here. Each must trust only EC2.".to_owned(),
        );
        lines.extend(concerns.into_iter().map(|concern| format!("#   {}", printable(concern, 600))));
        lines.extend(self.roles.is_empty().then(|| "#   no Node's instance has an instance profile".to_owned()));
        lines.extend(settings.into_iter().map(|setting| format!("# {setting}")));
        lines
    }

    fn allow(&self) -> Vec<String> {
        let mut entries: BTreeMap<&[Field], usize> = BTreeMap::new();
        self.placed.iter().for_each(|it| *entries.entry(&it.entry).or_default() += 1);
        let heading =
            ["# Add any group that has no Node now. For names that change, see asgPattern and asgTags.", "allow:"];
        let items = entries.into_iter().map(|(entry, nodes)| format!("{}  # {}", item(entry), count(nodes, "Node")));
        heading.map(str::to_owned).into_iter().chain(items).collect()
    }
}

fn item(fields: &[Field]) -> String {
    format!(
        "  - {{{}}}",
        Vec::from_iter(fields.iter().map(|(key, value)| format!("{key}: {}", scalar(value)))).join(", ")
    )
}

/// A key with each of its values once, unless there are none.
fn sequence(key: &str, comment: &str, values: impl Iterator<Item: Display>) -> Vec<String> {
    match &Vec::from_iter(BTreeSet::from_iter(values.map(scalar)))[..] {
        [] => Vec::new(),
        values => vec![format!("# {comment}"), format!("{key}: [{}]", values.join(", "))],
    }
}
