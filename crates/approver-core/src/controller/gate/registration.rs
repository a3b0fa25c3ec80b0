//! Whether a node needs a ticket to register, and could use one.

use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::{Api, Client};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::policy::{self, Policy};
use crate::cluster::Objects;
use crate::records::tickets::{NAMESPACE, ROLE};
use crate::request::NODES_GROUP;
use crate::{ApiError, Pattern};

/// No kubelet's certificate can have an extra or a second group, and a node that signs in through IAM has one of these.
const WITH_A_CERTIFICATE: &str = "request.userInfo.username.startsWith('system:node:') && \
    !('arn' in request.userInfo.?extra.orValue({})) && \
    !('system:bootstrappers' in request.userInfo.?groups.orValue([]))";
const HAS_A_TICKET: &str = "authorizer.group('kube-approver.io').resource('registrations').namespace('kube-system') \
    .name(request.userInfo.username.substring(12)).check('use').allowed()";

/// How the admission policy [`POLICY`](Self::POLICY) stands, which refuses a Node that has no ticket.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Registration {
    /// It is in force.
    Ticketed {
        /// The nodes that need none, as the chart's `ignoreNodes` has them.
        passes_over: Vec<Pattern>,
    },
    /// It is in force, and no node can have a ticket, for this reason.
    Blocked(&'static str),
    /// It is not.
    Open {
        /// Why it does not count, if any part of it is there.
        flaw: Option<&'static str>,
    },
}

impl Registration {
    /// The name of the ValidatingAdmissionPolicy, and of its binding, that the chart's `exclusive` adds for this.
    pub const POLICY: &str = "kube-approver-registration";
    /// The name of the Role in `kube-system` whose `resourceNames` are the tickets, and of its binding.
    pub const ROLE: &str = ROLE;

    /// It takes `get` on those four, and reads the control plane's pods if it may.
    pub async fn read(client: &Client) -> Result<Self, ApiError> {
        let passes_over = match Policy::read(client, Self::POLICY, spec).await? {
            Policy::Intact(ignored) => ignored,
            Policy::Absent => return Ok(Self::Open { flaw: None }),
            Policy::Flawed(flaw) => return Ok(Self::Open { flaw: Some(flaw) }),
        };
        let roles = Objects::<IgnoredAny>::of(Api::<Role>::namespaced(client.clone(), NAMESPACE));
        let bindings = Objects::<RoleBinding>::of(Api::<RoleBinding>::namespaced(client.clone(), NAMESPACE));
        Ok(match (roles.get(ROLE).await?, bindings.get(ROLE).await?) {
            (None, _) => Self::Blocked("the Role of its tickets is gone"),
            (_, Some(Ok(binding))) if gives_them_to_nodes(&binding) => Self::Ticketed { passes_over },
            _ => Self::Blocked("the Role of its tickets is not bound to system:nodes"),
        })
    }

    /// Whether a node that is not among the `ignored` ones can register with no ticket.
    pub fn is_open(&self, ignored: &[Pattern]) -> bool {
        match self {
            Self::Ticketed { passes_over } => passes_over.iter().any(|pattern| !ignored.contains(pattern)),
            Self::Blocked(_) => false,
            Self::Open { .. } => true,
        }
    }
}

fn gives_them_to_nodes(RoleBinding { role_ref, subjects, .. }: &RoleBinding) -> bool {
    (&*role_ref.kind, &*role_ref.name) == ("Role", ROLE)
        && subjects.iter().flatten().any(|it| (&*it.kind, &*it.name) == ("Group", NODES_GROUP))
}

fn spec(stored: &Value, has_ignored: bool) -> Value {
    let exception =
        if has_ignored { format!(" || {}", policy::is_ignored("request.userInfo.username")) } else { String::new() };
    json!({
        "matchConstraints": policy::on("CREATE", "", "nodes"),
        "matchConditions": [{"name": "by-a-node-with-a-certificate", "expression": WITH_A_CERTIFICATE}],
        "validations": [{
            "expression": format!("{HAS_A_TICKET}{exception}"),
            "messageExpression": stored["validations"][0]["messageExpression"],
            "reason": "Forbidden",
        }],
    })
}
