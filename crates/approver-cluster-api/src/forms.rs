//! The forms of `nodeNames`.

use approver_core::{Invalid, NodeName};
use serde::{Deserialize, Serialize};

const MACHINE: &str = "{machine}";
const CLUSTER: &str = "{cluster}";

/// A node name with a place for the Machine's, or for any text within one label, and perhaps for the Cluster's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Form(String);

impl Form {
    pub(crate) fn has_a_star(&self) -> bool {
        self.0.contains('*')
    }

    /// The one name that it gives a Machine. One with a star gives none.
    pub(crate) fn name_of(&self, cluster: &str, machine: &str) -> Option<NodeName> {
        self.filled(cluster, machine).parse().ok()
    }

    /// Whether it lets a Machine pick this name. A star spans no dot, or it would reach into any domain.
    pub(crate) fn lets_pick(&self, cluster: &str, machine: &str, name: &NodeName) -> bool {
        let filled = self.filled(cluster, machine);
        let (forms, labels) = (filled.split('.'), name.as_str().split('.'));
        self.has_a_star()
            && forms.clone().count() == labels.clone().count()
            && forms.zip(labels).all(|(form, label)| matches(form, label))
    }

    fn filled(&self, cluster: &str, machine: &str) -> String {
        self.0.replace(CLUSTER, cluster).replace(MACHINE, machine)
    }
}

fn matches(form: &str, label: &str) -> bool {
    let Some((first, rest)) = form.split_once('*') else { return form == label };
    let (between, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = label.strip_prefix(first).and_then(|label| label.strip_suffix(last));
    inner.and_then(|inner| between.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1))).is_some()
}

impl TryFrom<String> for Form {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let form = Self(text);
        if (form.0.contains(MACHINE) || form.has_a_star())
            && form.filled("c", "m").replace('*', "x").parse::<NodeName>().is_ok()
        {
            return Ok(form);
        }
        Err(Invalid::new(&form.0, "a node name with {machine} or * in it, such as bm-{machine}"))
    }
}
