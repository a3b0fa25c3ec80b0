//! Which objection decides, when there are several.

use crate::{Objection, Reason};

/// Puts denials first, then what could not be checked, then other holds. Equals keep their order, and
/// a repeat is dropped.
pub(crate) fn rank(objections: impl IntoIterator<Item = Objection>) -> Vec<Objection> {
    let mut ranked = Vec::new();
    for objection in objections {
        if !ranked.contains(&objection) {
            ranked.push(objection);
        }
    }
    ranked.sort_by_key(|objection| (!objection.is_denial(), objection.reason() != Reason::UNAVAILABLE));
    ranked
}
