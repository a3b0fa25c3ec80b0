//! What a Cluster's label and kind ask of the fleet. Nothing here waits or asks.

use approver_cluster_api::{Cluster, Mode};
use approver_core::text::quote;

use super::status::{Report, State};

/// Their nodes get no certificate from a kubeadm's bootstrap, or their control planes have no Node. So has any kind with
/// `Managed` in its name.
const UNGATED: [&str; 7] = [
    "KThreesControlPlane",
    "RKE2ControlPlane",
    "RKEControlPlane",
    "ROSAControlPlane",
    "AROControlPlane",
    "KamajiControlPlane",
    "K0smotronControlPlane",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Order {
    pub(crate) mode: Mode,
    /// Whether the label itself says `off` or `dry-run`. Otherwise a gate that is there stays, and is served.
    pub(crate) lifts: bool,
}

/// Reads one Cluster's orders, and remembers the last.
pub(crate) struct Orders {
    default: Mode,
    last: Option<Mode>,
    has_had_a_label: bool,
}

impl Orders {
    pub(crate) fn new(default: Mode) -> Self {
        Self { default, last: None, has_had_a_label: false }
    }

    /// Also says why that is not what the label asks for, if it is not.
    pub(crate) fn read(&mut self, cluster: &Cluster) -> (Order, Option<Report>) {
        let asked = cluster.label.as_deref().map(str::parse::<Mode>);
        let kept = self.last.unwrap_or(Mode::Off);
        let (mode, flaw) = match &asked {
            Some(Ok(mode)) => (*mode, None),
            Some(Err(invalid)) => (kept, Some(format!("its label {} changes nothing, as {invalid}", Mode::LABEL))),
            None if self.has_had_a_label && kept != self.default => (kept, Some(lost(kept))),
            None => (self.default, None),
        };
        let is_labelled = matches!(asked, Some(Ok(_)));
        (self.last, self.has_had_a_label) = (Some(mode), self.has_had_a_label || is_labelled);

        let kind = &*cluster.control_plane;
        if mode == Mode::Enforce && (kind.contains("Managed") || UNGATED.contains(&kind)) {
            let why = format!("a control plane of the kind {} cannot be gated; label it off or dry-run", quote(kind));
            return (Order { mode: Mode::Off, lifts: false }, Some(State::EnforceRefused.because(why)));
        }
        (Order { mode, lifts: is_labelled && mode != Mode::Enforce }, flaw.map(|why| State::LabelLost.because(why)))
    }
}

pub(crate) fn lost(kept: Mode) -> String {
    format!("it has no label {}, and stays in the mode {kept}; label it enforce, dry-run or off", Mode::LABEL)
}

#[test]
fn only_a_label_that_says_so_lifts_a_gate_and_a_lost_or_misspelt_one_changes_nothing() {
    use Mode::{DryRun, Enforce, Off};

    for (default, labels, mode, lifts, is_announced) in [
        (Off, &[None][..], Off, false, false),
        (DryRun, &[None], DryRun, false, false),
        (Enforce, &[Some("off")], Off, true, false),
        (Off, &[Some("enforce"), Some("dry-run")], DryRun, true, false),
        (Off, &[Some("enforce"), None], Enforce, false, true),
        (Off, &[Some("enforce"), Some("Off"), Some(""), None], Enforce, false, true),
        (Enforce, &[Some("off"), None], Off, false, true),
        (Enforce, &[Some("of")], Off, false, true),
        (Enforce, &[Some("of"), None], Enforce, false, false),
        (Off, &[Some("off"), None], Off, false, false),
    ] {
        let (mut orders, mut cluster) = (Orders::new(default), Cluster::default());
        let read = |label: &Option<&str>| {
            cluster.label = label.map(str::to_owned);
            orders.read(&cluster)
        };
        let (order, flaw) = Vec::from_iter(labels.iter().map(read)).remove(labels.len() - 1);
        assert_eq!((order, flaw.is_some()), (Order { mode, lifts }, is_announced), "{default} {labels:?}");
    }
}
