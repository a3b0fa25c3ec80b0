//! Finds this chart's values in a file, and lays files over each other as Helm does.

use anyhow::Result;
use approver_core::text::quote;
use approver_ops::input::{Input, yaml_options};
use serde_json::{Map, Value};

/// Where other tools keep a release's values: Flux, Argo CD, and an umbrella chart.
const PLACES: [&str; 3] = ["/spec/values", "/spec/source/helm/valuesObject", "/kube-approver"];
/// The chart's top-level values. None is a key of the config file.
const KEYS: &str = "affinity apiServer audit commonLabels config containerSecurityContext dashboard dnsConfig dryRun \
    enabled exclusive extraArgs extraEnv extraObjects extraVolumeMounts extraVolumes fullnameOverride global image \
    imagePullSecrets logFormat nameOverride noDeny nodeSelector pki podAnnotations podDisruptionBudget podLabels \
    ports priorityClassName profile prometheusRule rbac replicaCount resources securityContext serviceAccount \
    serviceMonitor tolerations topologySpreadConstraints workloadKubeconfig";

pub(super) enum Layer {
    /// A config file.
    Config,
    /// The file is the chart's values.
    Values(Value),
    /// They are a part of it.
    Part(Value),
}

impl Layer {
    pub(super) fn of(input: &Input) -> Result<Self> {
        let documents = as_helm_reads(input)?;
        let mut parts = documents.iter().filter_map(part_of).filter(|part| is_values(part));
        match (parts.next(), parts.next(), documents.first()) {
            (Some(part), None, _) => Ok(Self::Part(part.clone())),
            (Some(_), Some(_), _) => Err(input.error("it has several releases; pass this chart's alone")),
            (None, _, Some(whole)) if whole["kind"].is_string() => {
                Err(input.error("it is a Kubernetes object with no values of this chart inline; pass those values"))
            }
            (None, _, Some(whole)) if let Some(alias) = alias_in(whole).map(quote) => Err(input.error(format!(
                "this chart's values seem to be under {alias}; pass that part alone, as `yq '.{alias}'` prints it"
            ))),
            (None, _, Some(whole)) if is_values(whole) => Ok(Self::Values(whole.clone())),
            (None, ..) => Ok(Self::Config),
        }
    }
}

/// To Helm `no` is false. A token's id such as `12e345` is text to it, as no number is that large, while our parser
/// refuses that. So each is quoted for the next attempt, and few files have even one.
fn as_helm_reads(input: &Input) -> Result<Vec<Value>> {
    let (mut text, mut attempts) = (input.text.clone(), 1..16);
    loop {
        let error = match serde_saphyr::from_multiple_with_options(&text, yaml_options()) {
            Ok(documents) => return Ok(documents),
            Err(error) => error,
        };
        if let (serde_saphyr::Error::NonFiniteFloat { value, location }, Some(_)) =
            (error.without_snippet(), attempts.next())
            && let Some(at) = location.span().byte_offset().and_then(|at| usize::try_from(at).ok())
            && text.get(at..at + value.len()) == Some(value)
        {
            text.replace_range(at..at + value.len(), &format!("'{value}'"));
        } else {
            return Err(input.yaml_error(&error));
        }
    }
}

/// A release's values may be an umbrella chart's.
fn part_of(whole: &Value) -> Option<&Value> {
    PLACES.into_iter().find_map(|place| whole.pointer(place)).map(|part| part_of(part).unwrap_or(part))
}

fn is_values(value: &Value) -> bool {
    KEYS.split(' ').any(|key| value.get(key).is_some())
}

fn alias_in(whole: &Value) -> Option<&str> {
    let is_ours = |part: &Value| part.pointer("/config/aws").or(part.pointer("/config/cloud")).is_some();
    whole.as_object()?.iter().find(|(_, part)| is_ours(part)).map(|(key, _)| key.as_str())
}

/// Maps merge, a null removes its key, and anything else replaces what was there.
pub(super) fn lay(over: Value, base: &mut Value) {
    let Value::Object(over) = over else { return *base = over };
    let mut merged = if let Value::Object(known) = base.take() { known } else { Map::new() };
    for (key, value) in over {
        match value {
            Value::Null => _ = merged.remove(&key),
            value => lay(value, merged.entry(key).or_insert(Value::Null)),
        }
    }
    *base = merged.into();
}
