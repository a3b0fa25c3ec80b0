//! Rule 3, first half: what a requester's identity says about an instance, and what backs that up.

use std::fmt;

use approver_core::text::{list, quote};
use approver_core::{Kind, Objection, Reason, Request, Requester};
use jiff::{SignedDuration, Timestamp};

use crate::attestation::MAX_AGE;
use crate::ids::{Session, is_account};
use crate::{Attestation, Caller, InstanceId, Policy};

/// How far ahead of our clock another may be, as AWS itself allows.
pub(crate) const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

const BOOTSTRAPPERS: &str = "system:bootstrappers";
pub(super) const INSTANCE_GROUP_PREFIX: &str = "system:bootstrappers:instance:";

/// What binds a requester to an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Proof {
    NodeCredential,
    InstanceUsername,
    InstanceToken,
    IamSession,
    /// Made only by [`Claims::confirmed`], from what STS has said.
    Attestation,
    /// Binds nothing. It passes only where the policy says so.
    SharedToken,
}

impl Proof {
    /// As the records store it.
    pub(super) fn code(self) -> &'static str {
        match self {
            Self::NodeCredential => "NodeCredential",
            Self::InstanceUsername => "InstanceUsername",
            Self::InstanceToken => "InstanceToken",
            Self::IamSession => "IamSession",
            Self::Attestation => "Attestation",
            Self::SharedToken => "SharedToken",
        }
    }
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
pub(super) fn not_proven(message: impl AsRef<str>) -> Objection {
    Objection::hold(Reason::REQUESTER_NOT_PROVEN, message).lasting()
}

fn attestation_fails(how: impl fmt::Display) -> Evidence {
    Evidence::Lacking(not_proven(format!("the attestation {how}")))
}

/// What a requester has to show. Only a [`Proof`] can become an approval.
pub(crate) enum Evidence {
    Proof(Proof),
    /// Well formed and recent, which anyone can make one. It proves nothing until STS has answered.
    Unconfirmed(Attestation),
    Lacking(Objection),
}

/// Everything that a requester's identity says about an instance. All of it must be true.
pub(crate) struct Claims {
    pub(super) carried: Carried,
    pub(super) evidence: Evidence,
}

impl Claims {
    pub(crate) fn of(request: &Request, policy: &Policy, now: Timestamp) -> Self {
        let mut carried = Carried::default();
        let evidence = match (carried.read(request, policy), request.annotation(Attestation::ANNOTATION)) {
            // Once an attestation is offered it alone counts: a failed one never falls back to the token.
            (Ok(Proof::SharedToken | Proof::InstanceToken), Some(offered)) => {
                read_attestation(offered, request, policy, now)
            }
            (Ok(proof), _) => Evidence::Proof(proof),
            (Err(objection), _) => Evidence::Lacking(objection),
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
                Ok(true) => Evidence::Proof(Proof::Attestation),
                Ok(false) => attestation_fails("needs aws.nodeRoles"),
                Err(objection) => Evidence::Lacking(objection),
            },
        };
        Self { carried, evidence }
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

    /// Whether the proof is a username that an administrator mapped, beside an ARN whose role nothing checks.
    pub(crate) fn has_unchecked_role(&self, request: &Request, policy: &Policy) -> bool {
        matches!(self.evidence, Evidence::Proof(Proof::InstanceUsername))
            && request.requester().extra(Kind::TOKEN_EXTRA).is_some()
            && policy.node_roles.is_empty()
    }

    pub(super) fn is_weak(&self) -> bool {
        matches!(self.evidence, Evidence::Proof(Proof::SharedToken))
    }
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
pub(super) struct Carried {
    pub(super) instances: Vec<InstanceId>,
    pub(super) accounts: Vec<String>,
}

impl Carried {
    /// Gathers every claim before any early return: a hold must not hide a mismatch.
    fn read(&mut self, request: &Request, policy: &Policy) -> Result<Proof, Objection> {
        let requester = request.requester();
        let has_instance_username = self.read_username(requester.username());
        let instance_groups = self.read_groups(requester);
        let has_trusted_session = match requester.extra(Kind::TOKEN_EXTRA) {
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
        } else if requester.extra(Kind::TOKEN_EXTRA).is_some() {
            Err(not_proven("an IAM session proves an instance only if its role is in aws.nodeRoles"))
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
        let trusted = policy.trusts(arn);
        if trusted || policy.node_roles.is_empty() {
            return Ok(trusted);
        }
        Err(not_proven(format!(
            "the role {} of account {} is not in aws.nodeRoles ({})",
            quote(session.role),
            session.account,
            list(&policy.node_roles)
        )))
    }
}

fn is_bootstrap_token(requester: &Requester) -> bool {
    requester.username().starts_with("system:bootstrap:") && requester.is_in(BOOTSTRAPPERS)
}
