//! Opening a machine on an admin's word.

use std::time::Duration;

use crate::identity::NotRecorded;
use crate::pace::Backoff;
use crate::record::{Record, Standing};
use crate::rules::identity::recording::Grant;
use crate::text::printable;
use crate::{Approver, Look, NodeName, Objection, Unavailable, rules};

const AFTER_A_CHANGE: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));

impl Approver {
    /// Opens the machine that has this name: the next certificate that it shows is taken as its own. This is for after a
    /// restore of etcd, a new CA, or a time with recording off. Returns the machine's id, and puts `by` on its record.
    ///
    /// It needs [records](Self::record_identities) that are [loaded](crate::identity::Records::load), and the
    /// [revocations](Self::with_revocations). It refuses a node whose renewal would not pass, and without `force` one
    /// for whose name a thief may have a key.
    pub async fn adopt(&self, node: &NodeName, by: &str, force: bool) -> Result<String, Objection> {
        let records = self.records().ok_or_else(keeps_none)?;
        let mut retries = AFTER_A_CHANGE.retries(4);
        loop {
            let (holder, now) = (self.adoptee(node, force).await?, self.now());
            let open = |record: &mut Record| {
                holder.was_judged_by(record).then_some(())?;
                record.take_name(&holder, now);
                let violation = record.standing.violation;
                let (adopted, adopted_by, excused) = (Some(now), Some(printable(by, 160)), violation.is_some());
                record.standing = Standing { open: true, adopted, adopted_by, violation, excused, unseen: None };
                Some(())
            };
            match records.write(&holder.machine, now, open).await {
                Ok(_) => return Ok(holder.machine),
                Err(NotRecorded::Changed) if retries.wait().await => {}
                Err(NotRecorded::Changed) => return Err(Unavailable::new("its record keeps changing").into()),
                Err(NotRecorded::Failed(error)) => return Err(Unavailable::from(error).into()),
            }
        }
    }

    /// Says what [`adopt`](Self::adopt) would, and writes nothing.
    pub async fn would_adopt(&self, node: &NodeName, force: bool) -> Result<String, Objection> {
        Ok(self.adoptee(node, force).await?.machine)
    }

    async fn adoptee(&self, node: &NodeName, force: bool) -> Result<Grant, Objection> {
        self.scope.check_node(node)?;
        let (request, facts) = self.look_up(node, Look::First).await;
        let answer = rules::judge(&request, &facts);
        let objection = answer.objection().cloned().or_else(|| facts.view()?.check_adoption(node, force));
        objection.map_or(Ok(()), Err)?;
        let view = facts.view().filter(|_| answer.is_proven());
        view.and_then(|view| Grant::new(&request, &answer.machine, Some(view))).ok_or_else(keeps_none)
    }
}

fn keeps_none() -> Objection {
    Unavailable::new("this approver keeps no record of it").into()
}
