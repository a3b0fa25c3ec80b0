//! `DescribeInstances`, by filter: one unknown id in an id list would fail the whole call.
//!
//! While a zone is disrupted, a call that names no ids can fail where one that does still works. So
//! when the filter for ids fails, the list is tried after all.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use approver_core::Unavailable;
use aws_config::SdkConfig;
use aws_sdk_ec2::operation::describe_instances::DescribeInstancesOutput;
use aws_sdk_ec2::operation::describe_instances::builders::DescribeInstancesFluentBuilder;
use aws_sdk_ec2::types::{Filter, Reservation};

use super::batcher::Fetch;
use super::failure::{Failure, Operation, WholeAnswers};
use super::listing;
use super::metrics::Metrics;
use super::service::{Budget, Permit, Service};
use crate::{Instance, InstanceId, Query};

const DESCRIBE_INSTANCES: Operation = Operation { service: "ec2", name: "DescribeInstances" };

/// A call takes 200 filter values, but the parsed answers are most of a burst's memory, and 100 at the
/// rate limit is still more than an API server approves.
const MAX_KEYS: usize = 100;
/// While EC2 lists few of those that are asked for, as in a scale-up, its answers are small.
const MAX_UNLISTED_KEYS: usize = 200;
/// For the first calls, while nothing is known of how large the instances are.
const FIRST_KEYS: usize = 50;
/// About how many names and addresses one answer should hold. The largest instances have thousands.
const SANS_IN_AN_ANSWER: usize = 40_000;

type Listed = BTreeMap<InstanceId, Instance>;

pub(super) struct Ec2 {
    client: aws_sdk_ec2::Client,
    pub(super) service: Service,
    wanted_tags: BTreeSet<String>,
    /// Whether to ask for instances that a service manages too. Not every partition may know that parameter.
    includes_managed: AtomicBool,
}

impl Ec2 {
    pub(super) fn new(config: &SdkConfig, wanted_tags: BTreeSet<String>, metrics: Metrics) -> Self {
        let config = aws_sdk_ec2::config::Builder::from(config).interceptor(WholeAnswers);
        Self {
            client: aws_sdk_ec2::Client::from_conf(config.build()),
            service: Service::new(&Budget::DESCRIBE, metrics),
            wanted_tags,
            includes_managed: AtomicBool::new(true),
        }
    }

    /// It gives way to first looks.
    pub(super) async fn terminated(&self) -> Result<Vec<InstanceId>, Unavailable> {
        let mut permit = self.service.permit_from(self.service.share_of_rounds().await).await;
        let filter = Filter::builder().name("instance-state-name").values(Instance::TERMINATED).build();
        let request = self.client.describe_instances().filters(filter).max_results(1000);
        let listed = self.describe(&mut permit, request, &Instance::is_terminated).await;
        Ok(listed.map_err(|failure| failure.explain(DESCRIBE_INSTANCES))?.into_keys().collect())
    }

    async fn by_filter(&self, permit: &mut Permit, name: &str, queries: &[Query]) -> Result<Listed, Failure> {
        let values = Vec::from_iter(queries.iter().map(filter_value).collect::<BTreeSet<String>>());
        // A wildcard may match much of a fleet, and a page is held whole.
        let page_size = if values.iter().any(|value| value.contains('?')) { 200 } else { 1000 };
        let filter = Filter::builder().name(name).set_values(Some(values)).build();
        let request = self.client.describe_instances().filters(filter).max_results(page_size);
        self.describe(permit, request, &answers_to(queries)).await
    }

    /// Asks again without the ids that EC2's refusal names as unknown.
    async fn by_ids(&self, permit: &mut Permit, queries: &[Query]) -> Result<Listed, Failure> {
        let mut ids: Vec<String> = queries.iter().map(filter_value).collect();
        while !ids.is_empty() {
            let request = self.client.describe_instances().set_instance_ids(Some(ids.clone()));
            let refusal = match self.describe(permit, request, &answers_to(queries)).await {
                Err(Failure::Lasting(said)) if said.starts_with("InvalidInstanceID.") => said,
                other => return other,
            };
            let words: BTreeSet<&str> = refusal.split(|c: char| c != '-' && !c.is_ascii_alphanumeric()).collect();
            if ids.extract_if(.., |id| words.contains(id.as_str())).count() == 0 {
                return Err(Failure::Lasting(refusal));
            }
        }
        Ok(Listed::new())
    }

    async fn describe(
        &self,
        permit: &mut Permit,
        request: DescribeInstancesFluentBuilder,
        is_asked_for: &(dyn Fn(&Instance) -> bool + Sync),
    ) -> Result<Listed, Failure> {
        if self.includes_managed.load(Ordering::Relaxed) {
            match self.read(permit, request.clone().include_managed_resources(true), is_asked_for).await {
                Err(Failure::Lasting(said)) if said.starts_with("UnknownParameter") => {
                    self.includes_managed.store(false, Ordering::Relaxed);
                }
                other => return other,
            }
        }
        self.read(permit, request, is_asked_for).await
    }

    /// By id, so that an instance that shows on two pages counts once.
    async fn read(
        &self,
        permit: &mut Permit,
        request: DescribeInstancesFluentBuilder,
        is_asked_for: &(dyn Fn(&Instance) -> bool + Sync),
    ) -> Result<Listed, Failure> {
        let mut listed = Listed::new();
        let send = |token| request.clone().set_next_token(token).send();
        let read = |page: DescribeInstancesOutput| {
            for Reservation { owner_id, instances, .. } in page.reservations.into_iter().flatten() {
                let convert = |raw| Some(listing::of(raw, &self.wanted_tags)?.into_instance(owner_id.as_deref()?));
                listed.extend(
                    instances
                        .into_iter()
                        .flatten()
                        .filter_map(convert)
                        .filter(is_asked_for)
                        .map(|it| (it.id.clone(), it)),
                );
            }
            page.next_token
        };
        self.service.pages(permit, DESCRIBE_INSTANCES, send, read).await?;

        Ok(listed)
    }
}

fn answers_to(queries: &[Query]) -> impl Fn(&Instance) -> bool + Sync {
    move |instance| queries.iter().any(|query| query.matches(instance))
}

pub(super) fn filter_name(query: &Query) -> String {
    match query {
        Query::Id(_) => "instance-id".to_owned(),
        Query::PrivateIp(_) => "private-ip-address".to_owned(),
        Query::PrivateDnsName(_) => "private-dns-name".to_owned(),
        Query::Tag { key, .. } => format!("tag:{key}"),
    }
}

fn filter_value(query: &Query) -> String {
    match query {
        Query::Id(id) => id.to_string(),
        Query::PrivateIp(ip) => ip.to_string(),
        Query::PrivateDnsName(name) => name.to_string(),
        // Filters are case-sensitive, so each letter becomes the wildcard for one character.
        Query::Tag { value, .. } => value.as_str().replace(|c: char| c.is_ascii_alphabetic(), "?"),
    }
}

/// The queries that share one filter.
pub(super) struct Instances {
    ec2: Arc<Ec2>,
    filter: String,
    /// How many to ask at once, going by the size of the last answer.
    max_keys: AtomicUsize,
}

impl Instances {
    pub(super) fn new(ec2: Arc<Ec2>, filter: String) -> Self {
        Self { ec2, filter, max_keys: AtomicUsize::new(FIRST_KEYS) }
    }
}

impl Fetch for Instances {
    type Key = Query;
    type Value = Vec<Instance>;

    fn service(&self) -> &Service {
        &self.ec2.service
    }

    fn max_keys(&self) -> usize {
        self.max_keys.load(Ordering::Relaxed)
    }

    async fn fetch(&self, mut permit: Permit, queries: &[Query]) -> Result<HashMap<Query, Vec<Instance>>, Unavailable> {
        permit.has_fallback = queries.iter().all(|query| matches!(query, Query::Id(_)));
        let listed = match self.ec2.by_filter(&mut permit, &self.filter, queries).await {
            Err(failure) if failure.is_outage() && std::mem::take(&mut permit.has_fallback) => {
                self.ec2.by_ids(&mut permit, queries).await
            }
            listed => listed,
        };
        let listed = listed.map_err(|failure| failure.explain(DESCRIBE_INSTANCES))?;

        let sans: usize = listed.values().map(|instance| instance.interface_sans.len()).sum();
        if let Some(fitting) = (SANS_IN_AN_ANSWER * listed.len()).checked_div(sans) {
            let most = if 2 * listed.len() < queries.len() { MAX_UNLISTED_KEYS } else { MAX_KEYS };
            self.max_keys.store(fitting.clamp(1, most), Ordering::Relaxed);
        }
        let mut found: HashMap<Query, Vec<Instance>> = HashMap::new();
        for instance in listed.into_values().filter(Instance::is_live) {
            if let Some(query) = queries.iter().find(|query| query.matches(&instance)) {
                found.entry(query.clone()).or_default().push(instance);
            }
        }
        Ok(found)
    }
}
