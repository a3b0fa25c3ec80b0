//! What a requester's identity says about an instance, and what backs that up.

use std::fmt;

use approver_core::source::{Binding, Proof};
use approver_core::text::{list, quote};
use approver_core::{Kind, Request, Requester};
use jiff::{SignedDuration, Timestamp};

use super::allow;
use crate::attestation::MAX_AGE;
use crate::ids::{Session, is_account};
use crate::{Attestation, Caller, Instance, InstanceId, Policy};

/// How far ahead of our clock another may be, as AWS itself allows.
pub(crate) const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

const BOOTSTRAPPERS: &str = "system:bootstrappers";
const INSTANCE_GROUP_PREFIX: &str = "system:bootstrappers:instance:";

const INSTANCE_USERNAME: Proof = Proof { code: "InstanceUsername", phrase: "its instance username" };
const INSTANCE_TOKEN: Proof = Proof { code: "InstanceToken", phrase: "its per-instance token" };
const IAM_SESSION: Proof = Proof { code: "IamSession", phrase: "its IAM session" };
/// Given only by [`Claims::confirmed`], on what STS has said.
const ATTESTATION: Proof = Proof { code: "Attestation", phrase: "its attestation" };

/// What a requester has to show.
enum Evidence {
    Proof(Proof),
    SharedToken,
    /// Well formed and recent, which anyone can make one. It proves nothing until STS has answered.
    Unconfirmed(Attestation),
    Flawed(String),
    None(String),
}

fn attestation_fails(how: impl fmt::Display) -> Evidence {
    Evidence::Flawed(format!("the attestation {how}"))
}

/// Everything that a requester's identity says about an instance. All of it must be true.
pub(crate) struct Claims {
    carried: Carried,
    evidence: Evidence,
}

impl Claims {
    pub(crate) fn of(request: &Request, policy: &Policy, now: Timestamp) -> Self {
        let mut carried = Carried::default();
        let evidence = match (carried.read(request, policy), request.annotation(Attestation::ANNOTATION)) {
            // Once an attestation is offered it alone counts: a failed one never falls back to the token.
            (Ok(Evidence::SharedToken | Evidence::Proof(INSTANCE_TOKEN)), Some(offered)) => {
                read_attestation(offered, request, policy, now)
            }
            (read, _) => read.unwrap_or_else(Evidence::Flawed),
        };
        Self { carried, evidence }
    }

    /// Takes in what STS said about the attestation, which then counts exactly as an IAM session.
    pub(crate) fn confirmed(self, caller: Caller, policy: &Policy) -> Self {
        let mut carried = self.carried;
        let evidence = match caller {
            Caller::Refused(code) => attestation_fails(format!(
                "was refused by STS as {}; it must be made for this request, this aws.clusterId and this region's STS",
                quote(&code)
            )),
            Caller::Arn(arn) => match carried.read_session(&arn, policy) {
                Ok(true) => Evidence::Proof(ATTESTATION),
                Ok(false) => attestation_fails("needs aws.nodeRoles"),
                Err(flaw) => Evidence::Flawed(flaw),
            },
        };
        Self { carried, evidence }
    }

    /// Takes in what STS said at an earlier look. That says where to look and can hold the request, and proves nothing.
    pub(crate) fn with_remembered(self, caller: Caller, policy: &Policy) -> Self {
        let offered = self.unconfirmed().cloned();
        match (self.confirmed(caller, policy), offered) {
            (Self { carried, evidence: Evidence::Proof(_) }, Some(offered)) => {
                Self { carried, evidence: Evidence::Unconfirmed(offered) }
            }
            (flawed, _) => flawed,
        }
    }

    /// The instance that the requester says it is, if it says.
    pub(crate) fn instance(&self) -> Option<&InstanceId> {
        self.carried.instances.first()
    }

    /// The account that it says it is of, if it says.
    pub(crate) fn account(&self) -> Option<&str> {
        self.carried.accounts.first().map(String::as_str)
    }

    /// The attestation, while STS has yet to answer for it.
    pub(crate) fn unconfirmed(&self) -> Option<&Attestation> {
        if let Evidence::Unconfirmed(attestation) = &self.evidence { Some(attestation) } else { None }
    }

    pub(crate) fn binding_to(&self, instance: &Instance, policy: &Policy) -> Binding {
        let Instance { id, account, .. } = instance;
        if let Some(other) = self.carried.instances.iter().find(|other| *other != id) {
            return Binding::Another(format!("the requester claims to be both {id} and {other}"));
        }
        if let Some(other) = self.carried.accounts.iter().find(|other| *other != account) {
            return Binding::Another(format!("the requester is of account {other}, and {id} is of account {account}"));
        }
        match &self.evidence {
            Evidence::Proof(proof) => Binding::Proven(*proof),
            Evidence::SharedToken => shared_token(instance, policy),
            Evidence::Unconfirmed(_) => Binding::Unconfirmed,
            Evidence::Flawed(why) => Binding::Flawed(why.clone()),
            Evidence::None(why) => Binding::None(why.clone()),
        }
    }
}

fn shared_token(instance: &Instance, policy: &Policy) -> Binding {
    if allow::entries_for(instance, policy).any(|entry| entry.allow_shared_token) {
        return Binding::SharedToken { window: policy.launch_window };
    }
    let id = &instance.id;
    let why = format!(
        "a shared bootstrap token does not show that {id} is asking; run `kube-approver join` on the node, \
         give it a token in the group {INSTANCE_GROUP_PREFIX}{id}, or set allowSharedToken for its group"
    );
    // The instance may yet show in a group that takes shared tokens.
    if policy.allow.iter().any(|entry| entry.allow_shared_token) { Binding::NotYet(why) } else { Binding::None(why) }
}

fn read_attestation(offered: &str, request: &Request, policy: &Policy, now: Timestamp) -> Evidence {
    let Some(cluster) = &policy.cluster_id else {
        return attestation_fails("cannot be verified: the approver has no aws.clusterId");
    };
    match Attestation::parse(offered, cluster, request.sha256()).map(|it| (now.duration_since(it.signed_at), it)) {
        Err(flaw) => attestation_fails(flaw),
        Ok((age, attestation)) if age > MAX_AGE => {
            match request.created().map(|filed| filed.duration_since(attestation.signed_at)) {
                Some(early) if early > CLOCK_SKEW => attestation_fails(format!(
                    "is dated {} minutes before its request; check the node's clock",
                    early.as_mins()
                )),
                _ => attestation_fails("is over 15 minutes old"),
            }
        }
        Ok((age, _)) if age < -CLOCK_SKEW => attestation_fails("is dated in the future; check the node's clock"),
        Ok((_, attestation)) => match attestation.region() {
            Some(region) if !policy.has_region(region) => {
                let region = quote(region.as_str());
                attestation_fails(format!("was made for {region}, which is neither aws.region nor in aws.accounts"))
            }
            _ => Evidence::Unconfirmed(attestation),
        },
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
    fn read(&mut self, request: &Request, policy: &Policy) -> Result<Evidence, String> {
        let requester = request.requester();
        let has_instance_username = self.read_username(requester.username());
        let instance_groups = self.read_groups(requester);
        let has_trusted_session = match requester.extra(Kind::TOKEN_EXTRA) {
            None => false,
            Some([arn]) => self.read_session(arn, policy)?,
            Some(arns) => return Err(format!("the requester carries {} ARNs; expected one", arns.len())),
        };
        let instance_groups = instance_groups?;

        // Whoever assumes a role picks the session's name, and a username can be made from that.
        let has_unchecked_role = requester.extra(Kind::TOKEN_EXTRA).is_some() && !has_trusted_session;
        Ok(if has_instance_username && requester.is_in(BOOTSTRAPPERS) && !has_unchecked_role {
            Evidence::Proof(INSTANCE_USERNAME)
        } else if has_trusted_session {
            Evidence::Proof(IAM_SESSION)
        } else if requester.token_id().is_some() && instance_groups <= 1 && !has_unchecked_role {
            if instance_groups == 1 { Evidence::Proof(INSTANCE_TOKEN) } else { Evidence::SharedToken }
        } else if has_unchecked_role {
            Evidence::None("an IAM session proves an instance only if its role is in aws.nodeRoles".to_owned())
        } else {
            Evidence::None(format!(
                "{} is not tied to one instance; \
                 expected a node, an instance username, a per-instance token or an IAM session",
                quote(requester.username())
            ))
        })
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
    fn read_groups(&mut self, requester: &Requester) -> Result<usize, String> {
        let mut count = Ok(0);
        for id in requester.groups().iter().filter_map(|group| group.strip_prefix(INSTANCE_GROUP_PREFIX)) {
            match id.parse() {
                Ok(id) => {
                    self.instances.push(id);
                    count = count.map(|count| count + 1);
                }
                Err(invalid) => count = Err(format!("in the requester's instance group, {invalid}")),
            }
        }
        count
    }

    /// Returns whether the session's role is one whose session names are believed.
    fn read_session(&mut self, arn: &str, policy: &Policy) -> Result<bool, String> {
        let session = Session::parse(arn)
            .ok_or_else(|| format!("{} is not a role session named after an instance", quote(arn)))?;
        self.instances.push(session.instance.clone());
        self.accounts.push(session.account.to_owned());
        let trusted = policy.trusts(arn);
        if trusted || policy.node_roles.is_empty() {
            return Ok(trusted);
        }
        Err(format!(
            "the role {} of account {} is not in aws.nodeRoles ({})",
            quote(session.role),
            session.account,
            list(&policy.node_roles)
        ))
    }
}
