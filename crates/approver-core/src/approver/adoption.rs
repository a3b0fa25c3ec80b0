//! Opening a machine on an admin's word.

use std::time::Duration;

use backon::Retryable;
use jiff::Timestamp;

use super::inquiry::Inquiry;
use crate::queue::Backoff;
use crate::records::{NotRecorded, Record, Records, Standing};
use crate::rules::identity::recording::Grant;
use crate::text::printable;
use crate::{Approver, Look, NodeName, Objection, Request, Unavailable, rules};

const AFTER_A_CHANGE: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));

impl Approver {
    /// Opens the machine that has this name: the next certificate that it shows is taken as its own. This is for after a
    /// restore of etcd, a new CA, or a time with recording off. Returns the machine's id, and puts `by` on its record.
    ///
    /// A name that has no Node also gets a ticket to register, and with no [records](Self::keep_records) that is all.
    /// It needs a [cluster](Self::in_cluster). It refuses a node whose renewal would not pass, and without `force` one
    /// for whose name a thief may have a key.
    pub async fn adopt(&self, node: &NodeName, by: &str, force: bool) -> Result<String, Objection> {
        let machine = match self.records() {
            Some(records) => self.open(records, node, by, force).await?,
            None => self.would_adopt(node, force).await?,
        };
        if let Some(tickets) = self.tickets() {
            tickets.give_if_needed(node).await.map_err(Unavailable::from)?;
        }
        Ok(machine)
    }

    async fn open(&self, records: &Records, node: &NodeName, by: &str, force: bool) -> Result<String, Objection> {
        // `None` if the record has changed since it was judged.
        let attempt = || async {
            let ((holder, suspect), now) = (self.adoptee(node, force).await.map_err(Some)?, self.now());
            let open = |record: &mut Record| {
                holder.was_judged_by(record).then_some(())?;
                if record.standing.is_of_another_token(holder.token.as_deref()) {
                    record.spec.node.clear();
                }
                record.take_name(&holder, now);
                holder.token.iter().for_each(|token| record.standing.take_token(token, now));
                let violation = record.standing.violation.max(suspect);
                let (adopted, adopted_by, excused) = (Some(now), Some(printable(by, 160)), violation.is_some());
                let known = std::mem::take(&mut record.standing);
                record.standing =
                    Standing { open: true, adopted, adopted_by, violation, excused, unseen: None, ..known };
                Some(())
            };
            match records.write(&holder.machine, now, open).await {
                Ok(_) => Ok(holder.machine),
                Err(NotRecorded::Changed) => Err(None),
                Err(NotRecorded::Failed(error)) => Err(Some(Unavailable::from(error).into())),
            }
        };
        let adopted = attempt.retry(AFTER_A_CHANGE.delays().take(4)).when(Option::is_none).await;
        adopted.map_err(|why| why.unwrap_or_else(|| Unavailable::new("its record keeps changing").into()))
    }

    /// Says what [`adopt`](Self::adopt) would, and writes nothing.
    pub async fn would_adopt(&self, node: &NodeName, force: bool) -> Result<String, Objection> {
        Ok(self.adoptee(node, force).await?.0.machine)
    }

    /// Also returns the time of any approval that `force` passes over.
    async fn adoptee(&self, node: &NodeName, force: bool) -> Result<(Grant, Option<Timestamp>), Objection> {
        self.scope.check_node(node)?;
        let request = Request::by_node(node);
        let mut inquiry = Inquiry::new(self, &request, Look::First);
        (inquiry.context.wants_fresh_facts, inquiry.context.is_adopting) = (true, true);
        if let Some(records) = self.records() {
            inquiry.read_requests(records).await?;
        }
        let facts = inquiry.finish().await;
        rules::judge(&request, &facts).into_iter().next().map_or(Ok(()), Err)?;
        let grant = Grant::new(&request, &facts).filter(|_| facts.who.proof.is_ok());
        let grant = grant.ok_or_else(|| Unavailable::new("the verifier names no machine to adopt"))?;
        let Some((view, host)) = facts.view() else { return Ok((grant, None)) };
        view.check_adoption(node, host, force).map_or(Ok((grant, view.suspect_approval(host))), Err)
    }
}
