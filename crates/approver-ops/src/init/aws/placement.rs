//! Which instance a Node is, and the narrowest `allow` entry that admits it.

use std::sync::Arc;

use approver_aws::{Instance, Policy, SdkInventory};
use approver_core::text::{list, quote};
use approver_core::{DnsName, Unavailable};

use crate::nodes::Node;
use crate::sources::aws::{is_in_another_region, namesakes};

/// A key of an `allow` entry, with its value.
pub(super) type Field = (&'static str, String);

pub(super) struct Placed<'a> {
    pub(super) node: &'a Node,
    pub(super) instance: Arc<Instance>,
    pub(super) entry: Vec<Field>,
}

impl<'a> Placed<'a> {
    /// The inner error says why the Node has no place.
    pub(super) async fn find(
        node: &'a Node,
        inventory: &SdkInventory,
        base: &Policy,
    ) -> Result<Result<Self, String>, Unavailable> {
        let instance = choose(node, &namesakes(node, inventory).await?, base);
        Ok(instance.and_then(|instance| Ok(Self { node, entry: entry(&instance, base)?, instance })))
    }

    /// The domains under which the Node has its instance's host name, beyond EC2's own.
    pub(super) fn domains(&self) -> impl Iterator<Item = DnsName> {
        let internal = self.instance.private_dns_name.as_deref().and_then(|name| Some(name.split_once('.')?.1));
        let hosts = self.instance.host_names();
        let own_domain = move |name: &String| {
            let name = DnsName::fold(name);
            let (host, domain) = name.split_once('.')?;
            domain.parse().ok().filter(|_| hosts.iter().any(|own| own == host) && internal != Some(domain))
        };
        std::iter::once(&self.node.slim.name).chain(&self.node.slim.addresses).filter_map(own_domain)
    }
}

/// A Node that has outlived its instance must not get a stranger's group admitted.
fn choose(node: &Node, namesakes: &[Arc<Instance>], base: &Policy) -> Result<Arc<Instance>, String> {
    let ids = || list(namesakes.iter().map(|instance| &instance.id));
    let state = node.slim.entry().1;
    let is_newer = |it: &Instance| it.first_launch_time.zip(state.created).is_some_and(|(launch, made)| launch > made);
    match (namesakes, &node.provider) {
        _ if is_in_another_region(node, base) => {
            Err("its providerID is of another region; add that to aws.accounts, in --config".to_owned())
        }
        ([], _) => Err("EC2 lists no instance of that name; delete the Node if its instance is gone, \
                        or else give aws.accounts or aws.nodeNameTag in --config"
            .to_owned()),
        (_, Some((_, id))) => (namesakes.iter().find(|instance| instance.id.as_str() == id).cloned())
            .ok_or_else(|| format!("its providerID names {}, and its name is that of {}", quote(id), ids())),
        ([only], None) if is_newer(only) && !state.ready => {
            Err(format!("it is not Ready, and is older than {}, which has its name; delete it if it is stale", only.id))
        }
        ([only], None) => Ok(only.clone()),
        (_, None) => Err(format!("it has no providerID, and several instances have its name ({})", ids())),
    }
}

fn entry(instance: &Instance, base: &Policy) -> Result<Vec<Field>, String> {
    match (&instance.group, &instance.profile) {
        (Some(group), _) => {
            let is_own = base.is_own_account(&instance.account);
            let account = (!is_own).then(|| ("account", instance.account.clone()));
            Ok([("asg", group.name.clone())].into_iter().chain(account).collect())
        }
        (None, Some(profile)) => Ok(vec![match karpenters_pattern(profile) {
            Some(pattern) => ("instanceProfilePattern", pattern),
            None => ("instanceProfile", profile.clone()),
        }]),
        (None, None) => Err(format!("{} is in no Auto Scaling group and has no instance profile", instance.id)),
    }
}

/// Karpenter makes a profile for each node class, named `<cluster>_<hash>`. From 1.7 it has a path too.
fn karpenters_pattern(profile: &str) -> Option<String> {
    let is_hash = |text: &str| text.len() >= 12 && text.parse::<u64>().is_ok();
    match Vec::from_iter(profile.split('/'))[..] {
        _ if profile.contains(['*', '?', '[', '{', '\\']) => None,
        [start, "karpenter", region, cluster, _, ..] => Some(format!("{start}/karpenter/{region}/{cluster}/*")),
        [start, name] if let Some((cluster, hash)) = name.rsplit_once('_') => {
            is_hash(hash).then(|| format!("{start}/{cluster}_[0-9]*"))
        }
        _ => None,
    }
}
