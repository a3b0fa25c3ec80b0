//! `DescribeInstances`.

use std::collections::HashSet;

use approver_core::Pattern;
use axum::http::StatusCode;

use super::{Cloud, Form, Instance, Refusal, tag, tags};

struct Filter<'a> {
    name: &'a str,
    exact: HashSet<&'a str>,
    wildcards: Vec<Pattern>,
}

impl Filter<'_> {
    fn passes(&self, instance: &Instance) -> bool {
        let tagged =
            |key| instance.tags.iter().find(|(name, _)| Some(name.as_str()) == key).map(|(_, value)| value.as_str());
        let value = match self.name {
            "instance-id" => Some(instance.id.as_str()),
            "private-ip-address" => Some(instance.ip.as_str()),
            "private-dns-name" => Some(instance.name.as_str()),
            "instance-state-name" => Some(instance.state),
            other => tagged(other.strip_prefix("tag:")),
        };
        value.is_some_and(|value| {
            self.exact.contains(value) || self.wildcards.iter().any(|pattern| pattern.matches(value))
        })
    }
}

impl Cloud {
    pub(super) fn describe_instances(&mut self, form: &Form) -> Result<String, Refusal> {
        let filters: Vec<Filter> = (1..)
            .map_while(|n| {
                let values = form.list(&format!("Filter.{n}.Value"));
                let wildcards = values
                    .iter()
                    .filter(|value| value.contains(['*', '?']))
                    .map(|value| value.parse().unwrap())
                    .collect();
                Some(Filter {
                    name: form.get(&format!("Filter.{n}.Name"))?,
                    exact: values.into_iter().collect(),
                    wildcards,
                })
            })
            .collect();
        let ids = form.list("InstanceId");
        let is_known = |name: &str| {
            ["instance-id", "private-ip-address", "private-dns-name", "instance-state-name"].contains(&name)
                || name.starts_with("tag:")
        };
        if filters.iter().map(|filter| filter.exact.len()).sum::<usize>() > 200 {
            return Err(self.abuse("FilterLimitExceeded", "The maximum number of filter values is 200"));
        }
        if let Some(filter) = filters.iter().find(|filter| !is_known(filter.name) || filter.exact.is_empty()) {
            return Err(self.abuse("InvalidParameterValue", filter.name));
        }
        if self.predates_managed_resources && form.get("IncludeManagedResources").is_some() {
            return Err(Refusal(StatusCode::BAD_REQUEST, "UnknownParameter", "IncludeManagedResources".to_owned()));
        }
        if !ids.is_empty() && form.get("MaxResults").is_some() {
            return Err(self.abuse("InvalidParameterCombination", "instancesSet cannot be used with maxResults"));
        }
        let unknown: Vec<&str> = ids.iter().copied().filter(|id| !self.instances.contains_key(*id)).collect();
        if !unknown.is_empty() {
            let message = format!("The instance IDs '{}' do not exist", unknown.join(", "));
            return Err(Refusal(StatusCode::BAD_REQUEST, "InvalidInstanceID.NotFound", message));
        }
        // Only a tag's letters may be wildcards, and each for one character.
        let is_wide = |filter: &Filter| {
            let wildcards: &[char] = if filter.name.starts_with("tag:") { &['*'] } else { &['*', '?'] };
            filter.exact.iter().any(|value| value.contains(wildcards))
        };
        if (ids.is_empty() && filters.is_empty()) || filters.iter().any(is_wide) {
            self.abuses.push("DescribeInstances with no filter, or with a wildcard".to_owned());
        }

        let with_managed = form.get("IncludeManagedResources") == Some("true");
        let found: Vec<&Instance> = (self.instances.values())
            .filter(|instance| {
                (with_managed || !instance.managed) && (ids.is_empty() || ids.contains(&instance.id.as_str()))
            })
            .filter(|instance| filters.iter().all(|filter| filter.passes(instance)))
            .collect();
        let (page, next) = self.page(form, &found, form.get("MaxResults").map_or(1000, |size| size.parse().unwrap()));
        let reservations =
            tag("reservationSet", tags("item", page.iter().map(|instance| reservation(instance, self.place()))));
        Ok(tag("DescribeInstancesResponse", reservations + &tags("nextToken", next)))
    }
}

/// With the many fields that nobody here reads, so that parsing costs about what it really does.
fn reservation(instance: &Instance, (account, region): (&str, &str)) -> String {
    let Instance { id, name, ip, state, more_interfaces, .. } = instance;
    let [launched, attached] = [instance.launched, instance.first_launched.unwrap_or(instance.launched)]
        .map(|time| time.strftime("%Y-%m-%dT%H:%M:%S.000Z"));
    let tag_set = tags("item", instance.tags.iter().map(|(key, value)| tag("key", key) + &tag("value", value)));
    format!(
        include_str!("reservation.xml"),
        account = account,
        region = region,
        profile = instance.profile,
        id = id,
        name = name,
        ip = ip,
        state = state,
        launched = launched,
        attached = attached,
        tag_set = tag_set,
        more_interfaces = more_interfaces,
    )
}
