//! Whether kube-controller-manager would approve nodes before we can, or is needed and would not.

use approver_core::ApiError;
use approver_core::cluster::Objects;
use approver_core::gate::{Gate, Grant, Setting};
use approver_core::text::{list, quote};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use serde::de::IgnoredAny;

use crate::Config;
use crate::finding::Finding;

/// The built-in approver must be out where we decide client requests, and in where nothing else does.
pub(super) async fn check(
    client: &Client,
    gate: &Gate,
    config: &Config,
    is_shadow: bool,
) -> Result<Vec<Finding>, ApiError> {
    let unserved = match (gate.lets_join(), gate.lets_renew()) {
        (true, true) => None,
        (true, false) => Some("renew"),
        (false, true) => Some("join"),
        (false, false) => Some("join or renew"),
    };
    let way_back = match gate {
        Gate::Exclusive { .. } => format!("delete the ValidatingAdmissionPolicy {}", Gate::POLICY),
        Gate::SwitchedOff => "switch it on".to_owned(),
        _ => "restore its bindings".to_owned(),
    };
    let off = |why: &str, fix: &str| {
        let message = |what: &str| format!("{why}, and the built-in approver is off, so no node can {what}");
        unserved.map(|what| Finding::problem("bypass", message(what), format!("{fix}, or {way_back}")))
    };
    Ok(match (config.judges_clients(), is_shadow) {
        (true, false) => describe(gate, config),
        (true, true) => (describe(gate, config).into_iter())
            .map(|it| it.excused("none while kube-approver shadows; the gate shuts when the dry run ends"))
            .chain(off("only a dry run is installed", "end the dry run"))
            .collect(),
        (false, _) if !matches!(gate, Gate::Exclusive { .. }) && !is_kubeadms(client).await? => Vec::new(),
        (false, _) => off("this policy ignores client requests", "set signers to both").into_iter().collect(),
    })
}

/// Other distributions' nodes may need no client certificate, or get it elsewhere.
pub(crate) async fn is_kubeadms(client: &Client) -> Result<bool, ApiError> {
    let maps = Objects::<IgnoredAny>::of(Api::<ConfigMap>::namespaced(client.clone(), "kube-system"));
    Ok(maps.get("kubeadm-config").await?.is_some())
}

fn describe(gate: &Gate, config: &Config) -> Vec<Finding> {
    let shut = |why: &str| Finding::ok("bypass", why);
    let (bindings, flaw) = match gate {
        Gate::Bindings { bindings, flaw } => (bindings, flaw),
        _ if let Some(pattern) = gate.renews_beyond(&config.ignore_nodes) => {
            let pattern = quote(&pattern.to_string());
            let message =
                format!("the policy {} lets the built-in approver renew {pattern}, which is not ignored", Gate::POLICY);
            return vec![Finding::problem("bypass", message, "upgrade the chart, with this policy's ignoreNodes")];
        }
        Gate::Exclusive { .. } => {
            return vec![shut(&format!("the policy {} refuses the built-in approver", Gate::POLICY))];
        }
        _ => return vec![shut("every kube-controller-manager pod has the built-in approver switched off")],
    };
    let flawed = flaw.map(|flaw| {
        let message = format!("the policy {} keeps nothing out: {flaw}", Gate::POLICY);
        Finding::warning("bypass", message, "mend that; to restore the policy, delete it and upgrade the chart")
    });
    let unreadable = bindings.unreadable.iter();
    let unchecked =
        unreadable.map(|(kind, why)| Finding::problem("bypass", format!("the {kind} {why}"), "check it by hand"));
    let none =
        (!gate.is_open()).then(|| shut("no binding lets the built-in approver approve a node or a bootstrap token"));
    flawed.into_iter().chain(unchecked).chain(bindings.grants.iter().map(describe_grant)).chain(none).collect()
}

fn describe_grant(Grant { binding, holders, subresources, opens, .. }: &Grant) -> Finding {
    let (name, holders) = (quote(binding), list(holders.iter().map(|holder| quote(holder))));
    let grant = format!("ClusterRoleBinding {name} grants {} to {holders}", list(subresources));
    if !opens {
        return Finding::ok("bypass", format!("{grant}, as part of a wildcard for administrators"));
    }
    Finding::problem(
        "bypass",
        format!("{grant}, so the built-in approver approves them unchecked"),
        format!(
            "install the chart, with exclusive unset; before Kubernetes 1.30, kubectl delete clusterrolebinding {name}"
        ),
    )
}

/// Without NodeRestriction a node can also label itself as one of the control plane.
pub(super) async fn check_node_restriction(client: &Client) -> Option<Finding> {
    let is_on = |plugins: &[&str]| plugins.contains(&"NodeRestriction");
    let setting = Setting::read(client, "kube-apiserver", "--enable-admission-plugins", is_on).await.ok()?;
    if setting.some_lack_it {
        return Some(Finding::problem(
            "admission",
            "a kube-apiserver pod has NodeRestriction off, so any node can change or delete any other's Node",
            "give it --enable-admission-plugins=NodeRestriction",
        ));
    }
    setting.some_have_it.then(|| Finding::ok("admission", "every kube-apiserver pod has NodeRestriction on"))
}
