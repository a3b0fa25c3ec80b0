//! Puts on record what the rules grant.

use futures::future::OptionFuture;
use jiff::Timestamp;
use kube::ResourceExt;

use crate::Kind;
use crate::records::{Awaited, NotRecorded, Record, Records};
use crate::request::csr::{self, CertificateSigningRequest};
use crate::rules::identity::recording::{Grant, is_new_violation};
use crate::text::printable;

impl Records {
    /// Notes that `csr` is about to be approved.
    pub(crate) async fn expect(
        &self,
        grant: &Grant,
        csr: &CertificateSigningRequest,
        now: Timestamp,
    ) -> Result<(), NotRecorded> {
        let (name, uid) = (printable(&csr.name_any(), 253), csr.uid().unwrap_or_default());
        let awaited = Awaited { kind: grant.kind, csr: name, uid, approved: now };
        let add = |record: &mut Record| {
            if !record.spec.awaited.iter().any(|it| it.uid == awaited.uid) {
                record.spec.awaited.push(awaited.clone());
            }
        };
        self.grant(grant, now, add).await?;
        // Another process may be giving the name to another machine. Whichever wrote later sees that, and yields.
        if grant.passed_over.is_some() {
            self.catch_up_with(&grant.machine).await;
            if grant.is_forestalled(&self.named(&grant.node)) {
                self.give_up(&grant.machine, &awaited.uid, false, now).await?;
                return Err(NotRecorded::Changed);
            }
        }
        Ok(())
    }

    /// Changes the record of a grant's machine, and makes one if there is none.
    pub(crate) async fn grant(
        &self,
        grant: &Grant,
        now: Timestamp,
        change: impl Fn(&mut Record),
    ) -> Result<Record, NotRecorded> {
        let _turn = OptionFuture::from(grant.passed_over.as_ref().map(|_| self.turn_to_give(&grant.node))).await;
        let granted = |record: &mut Record| {
            (grant.still_holds(record, now) && !grant.is_forestalled(&self.named(&grant.node))).then_some(())?;
            record.take_in(grant, now);
            change(record);
            Some(())
        };
        let record = self.write(&grant.machine, now, granted).await?;
        if grant.kind == Kind::Bootstrap {
            self.forget_node_change(&grant.node);
        }
        Ok(record)
    }

    /// Closes the machine that has the name for which `csr` was approved against the rules.
    pub(crate) async fn close(
        &self,
        holder: &Grant,
        csr: &CertificateSigningRequest,
        now: Timestamp,
    ) -> Result<(), NotRecorded> {
        let (approved, since) = (csr::approved_at(csr), self.since().unwrap_or(now));
        if !is_new_violation(approved, None, since) {
            return Ok(());
        }
        let close = |record: &mut Record| {
            // A record that is newer than our view may show that the approval was another replica's after all.
            holder.was_judged_by(record).then_some(())?;
            if is_new_violation(approved, Some(record), since) {
                record.take_name(holder, now);
                let standing = &mut record.standing;
                (standing.violation, standing.excused, standing.open) = (Some(approved), false, false);
            }
            Some(())
        };
        self.write(&holder.machine, now, close).await.map(drop)
    }
}
