//! Whether a node could join on any of the cluster's bootstrap tokens.

use approver_aws::Policy;
use approver_core::ApiError;
use approver_core::cluster::Objects;
use futures::TryStreamExt;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use serde::Deserialize;

use crate::finding::Finding;
use crate::output::count;

const INSTANCE_GROUP: &str = "system:bootstrappers:instance:";

#[derive(Deserialize)]
struct Stored {
    data: Token,
}

/// All but the token itself.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Token {
    usage_bootstrap_authentication: ByteString,
    auth_extra_groups: ByteString,
    expiration: ByteString,
}

fn text(bytes: &ByteString) -> &str {
    str::from_utf8(&bytes.0).unwrap_or_default()
}

impl Token {
    fn authenticates(&self) -> bool {
        let expiry = text(&self.expiration).parse::<Timestamp>();
        text(&self.usage_bootstrap_authentication) == "true" && !expiry.is_ok_and(|time| time < Timestamp::now())
    }
}

pub(super) async fn check(client: &Client, policy: &Policy) -> Result<Vec<Finding>, ApiError> {
    let secrets = Objects::<Stored>::of(Api::<Secret>::namespaced(client.clone(), "kube-system"));
    let stored: Vec<_> = secrets.fields("type=bootstrap.kubernetes.io/token").list().try_collect().await?;
    let tokens = stored.into_iter().flatten().map(|secret| secret.data).filter(Token::authenticates);
    let (own, shared): (Vec<Token>, Vec<Token>) =
        tokens.partition(|it| text(&it.auth_extra_groups).contains(INSTANCE_GROUP));

    let takes = [
        policy.cluster_id.is_some().then_some("with `kube-approver join`"),
        policy.allow.iter().any(|entry| entry.allow_shared_token).then_some("where allowSharedToken is set"),
    ];
    let takes = Vec::from_iter(takes.into_iter().flatten());
    let found = format!("{} and {}", count(shared.len(), "shared token"), count(own.len(), "per-instance token"));
    Ok(vec![if !takes.is_empty() {
        Finding::ok("token", format!("{found}; a shared one is good {}", takes.join(", and ")))
    } else if own.is_empty() && !shared.is_empty() {
        Finding::problem(
            "token",
            "no node can join on any token in the cluster: all are shared, and this policy takes no shared token",
            "set aws.clusterId and aws.nodeRoles and run `kube-approver join` on new nodes, or give each a \
             per-instance token and delete the shared ones",
        )
    } else {
        Finding::ok("token", format!("{found}; a new node needs a per-instance token or an IAM identity"))
    }])
}
