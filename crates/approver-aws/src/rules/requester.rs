//! Rule 3: finding an instance shows that it exists, not that it asked.

use std::fmt;

use approver_core::text::{list, quote};
use approver_core::{Kind, Objection, Reason, Request, Requester};
use jiff::{SignedDuration, Timestamp};

use super::names::{Names, Standing};
use crate::ids::{Session, is_account};
use crate::{Caller, Instance, InstanceId, Policy, attestation, reason};

/// How far ahead of our clock another may be, as AWS itself allows.
pub(crate) const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

const BOOTSTRAPPERS: &str = "system:bootstrappers";
const INSTANCE_GROUP_PREFIX: &str = "system:bootstrappers:instance:";

/// What binds a requester to an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Proof {
    NodeCredential,
    InstanceUsername,
    InstanceToken,
    IamSession,
    Attestation,
    /// Binds nothing. It passes only where the policy says so.
    SharedToken,
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NodeCredential => "its node credential",
            Self::InstanceUsername => "its instance username",
            Self::InstanceToken => "its per-instance token",
            Self::IamSession => "its IAM session",
            Self::Attestation => "its attestation",
            Self::SharedToken => "a shared token within the launch window",
        })
    }
}

/// A request's requester and proof never change.
pub(crate) fn not_proven(message: impl AsRef<str>) -> Objection {
    Objection::hold(Reason::REQUESTER_NOT_PROVEN, message).lasting()
}

/// Everything that a requester's identity says about an instance. All of it must be true.
pub(crate) struct Claims {
    carried: Carried,
    pub(crate) proof: Result<Proof, Objection>,
}

impl Claims {
    pub(crate) fn of(request: &Request, policy: &Policy) -> Self {
        let mut carried = Carried::default();
        let proof = carried.read(request, policy);
        Self { carried, proof }
    }

    /// The instance that the requester says it is, if it says.
    pub(crate) fn instance(&self) -> Option<&InstanceId> {
        self.carried.instances.first()
    }

    /// Takes in what STS said about an attestation, which then counts exactly as an IAM session.
    pub(crate) fn add_caller(&mut self, caller: Caller, policy: &Policy) {
        self.proof = match caller {
            Caller::Refused(code) => Err(attestation::fails(format!(
                "was refused by STS as {}; it must be made for this request, this --cluster-id and this region's STS",
                quote(&code)
            ))),
            Caller::Arn(arn) => match self.carried.read_session(&arn, policy) {
                Ok(true) => Ok(Proof::Attestation),
                Ok(false) => Err(attestation::fails("needs --node-roles")),
                Err(objection) => Err(objection),
            },
        };
    }

    /// Denies a requester that is provably not `instance`, or asks for a name that is not its own.
    pub(crate) fn check_agreement(
        &self,
        request: &Request,
        instance: &Instance,
        names: &Names<'_>,
    ) -> Option<Objection> {
        let (id, node) = (&instance.id, request.node());
        let message = if let Some(other) = self.carried.instances.iter().find(|other| *other != id) {
            format!("the requester claims to be both {id} and {other}")
        } else if let Some(other) = self.carried.accounts.iter().find(|other| **other != instance.account) {
            format!("the requester is of account {other}, and {id} is of account {}", instance.account)
        } else if names.standing(node.as_str()) == Standing::Foreign {
            format!("{id} asked to be {node}, which is not its name (it may be {})", list(names.all()))
        } else {
            return None;
        };
        Some(Objection::deny(Reason::REQUESTER_MISMATCH, message))
    }

    /// The proof, if it is good enough for `instance` at this time.
    pub(crate) fn check_proof(&self, instance: &Instance, policy: &Policy, now: Timestamp) -> Result<Proof, Objection> {
        let proof = self.proof.clone()?;
        if proof != Proof::SharedToken {
            return Ok(proof);
        }
        let id = &instance.id;
        if !policy.entries_for(instance).any(|entry| entry.allow_shared_token) {
            let message = format!(
                "a shared bootstrap token does not show that {id} is asking; run `kube-approver join` on the node, \
                 give it a token in the group {INSTANCE_GROUP_PREFIX}{id}, or set allowSharedToken for its group"
            );
            // The instance may yet show in a group that takes shared tokens.
            let may_change = policy.allow.iter().any(|entry| entry.allow_shared_token);
            return Err(if may_change {
                Objection::hold(Reason::REQUESTER_NOT_PROVEN, message)
            } else {
                not_proven(message)
            });
        }
        let window = policy.launch_window;
        let window_signed = SignedDuration::try_from(window).unwrap_or(SignedDuration::MAX);
        match instance.launch_time {
            Some(launch) if (-CLOCK_SKEW..=window_signed).contains(&now.duration_since(launch)) => Ok(proof),
            launch => Err(Objection::hold(
                reason::LAUNCH_WINDOW_PASSED,
                format!(
                    "{id} was launched at {}, and a shared token is good for {} after that (--launch-window); \
                     replace the instance, or run `kube-approver join` on it",
                    launch.map_or_else(|| "an unknown time".to_owned(), |launch| launch.to_string()),
                    humantime::format_duration(window)
                ),
            )),
        }
    }
}

/// The instance ids and accounts in a requester's username, groups and ARN.
#[derive(Default)]
struct Carried {
    instances: Vec<InstanceId>,
    accounts: Vec<String>,
}

impl Carried {
    /// Gathers every claim before any early return: a hold must not hide a mismatch.
    fn read(&mut self, request: &Request, policy: &Policy) -> Result<Proof, Objection> {
        let requester = request.requester();
        let has_instance_username = self.read_username(requester.username());
        let instance_groups = self.read_groups(requester);
        let has_trusted_session = match requester.extra("arn") {
            None => false,
            Some([arn]) => self.read_session(arn, policy)?,
            Some(arns) => return Err(not_proven(format!("the requester carries {} ARNs; expected one", arns.len()))),
        };
        let instance_groups = instance_groups?;

        if request.kind() != Kind::Bootstrap && requester.node() == Some(request.node().as_str()) {
            Ok(Proof::NodeCredential)
        } else if has_instance_username && requester.is_in(BOOTSTRAPPERS) {
            Ok(Proof::InstanceUsername)
        } else if has_trusted_session {
            Ok(Proof::IamSession)
        } else if is_bootstrap_token(requester) && instance_groups <= 1 {
            Ok(if instance_groups == 1 { Proof::InstanceToken } else { Proof::SharedToken })
        } else if requester.extra("arn").is_some() {
            Err(not_proven("an IAM session proves an instance only if its role is in --node-roles"))
        } else {
            Err(not_proven(format!(
                "{} is not tied to one instance; \
                 expected a node, an instance username, a per-instance token or an IAM session",
                quote(requester.username())
            )))
        }
    }

    fn read_username(&mut self, username: &str) -> bool {
        let (account, id) = match username.split(':').collect::<Vec<_>>()[..] {
            ["system", "bootstrappers", id] => (None, id),
            ["aws", account, "instance", id] if is_account(account) => (Some(account), id),
            _ => return false,
        };
        let Ok(id) = id.parse() else { return false };
        self.instances.push(id);
        self.accounts.extend(account.map(str::to_owned));
        true
    }

    /// Returns how many groups name an instance.
    fn read_groups(&mut self, requester: &Requester) -> Result<usize, Objection> {
        let mut count = Ok(0);
        for id in requester.groups().iter().filter_map(|group| group.strip_prefix(INSTANCE_GROUP_PREFIX)) {
            match id.parse() {
                Ok(id) => {
                    self.instances.push(id);
                    count = count.map(|count| count + 1);
                }
                Err(invalid) => count = Err(not_proven(format!("in the requester's instance group, {invalid}"))),
            }
        }
        count
    }

    /// Returns whether the session's role is one whose session names are believed.
    fn read_session(&mut self, arn: &str, policy: &Policy) -> Result<bool, Objection> {
        let session = Session::parse(arn)
            .ok_or_else(|| not_proven(format!("{} is not a role session named after an instance", quote(arn))))?;
        self.instances.push(session.instance.clone());
        self.accounts.push(session.account.to_owned());
        let trusted = policy.node_roles.iter().any(|role| session.is_of(role));
        if trusted || policy.node_roles.is_empty() {
            return Ok(trusted);
        }
        Err(not_proven(format!(
            "the role {} of account {} is not in --node-roles ({})",
            quote(session.role),
            session.account,
            list(&policy.node_roles)
        )))
    }
}

fn is_bootstrap_token(requester: &Requester) -> bool {
    requester.username().starts_with("system:bootstrap:") && requester.is_in(BOOTSTRAPPERS)
}
