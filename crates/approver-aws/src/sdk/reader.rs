//! One account in one region: its look-ups merged, batched and cached.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use approver_core::source::Activity;
use approver_core::{Look, Unavailable};
use aws_config::SdkConfig;
use futures::future::{Either, OptionFuture, select, try_join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::autoscaling::{AutoScaling, GroupTags, Members, Tags};
use super::batcher::Batcher;
use super::cache::{Cache, Dated, MAX_AGE};
use super::ec2::{self, Ec2, Instances};
use super::metrics::Metrics;
use super::room::Room;
use crate::rules::state;
use crate::{Freshness, Instance, InstanceId, Membership, Policy, Query};

/// How long one request that is ahead of EC2 suggests that others are too.
const ARRIVALS_AHEAD: Duration = Duration::from_millis(500);
/// How long after that a round's instance is likely to be a node that is joining.
const ARRIVALS_LAST: Duration = Duration::from_secs(15);
/// The longest that a join waits for a reading that only its later requests need.
const READING_AHEAD: Duration = Duration::from_millis(150);
/// As many names and addresses as take the memory of the rest of an instance.
const SANS_PER_WEIGHT: usize = 48;

/// What Auto Scaling said of one instance.
type Group = Dated<Option<Membership>>;

pub(super) struct Reader {
    ec2: Arc<Ec2>,
    /// One batcher for each filter, because the filters of one call must all match.
    by_filter: Mutex<HashMap<String, Batcher<Instances>>>,
    autoscaling: Arc<AutoScaling>,
    members: Batcher<Members>,
    /// `None` if the policy asks about no group's tags.
    group_tags: Option<Batcher<GroupTags>>,
    instance_cache: Cache<Query, Vec<Arc<Instance>>>,
    tag_cache: Cache<String, Tags>,
    /// When a first look last found no instance of its id.
    last_unlisted: Mutex<Option<Instant>>,
    pub(super) room: Room,
    metrics: Metrics,
}

impl Reader {
    pub(super) fn new(config: &SdkConfig, policy: &Policy, metrics: Metrics) -> Self {
        let instance_tags =
            policy.allow.iter().flat_map(|entry| entry.instance_tags.keys()).chain(&policy.node_name_tag);
        let group_tags: BTreeSet<String> =
            policy.allow.iter().flat_map(|entry| entry.asg_tags.keys()).cloned().collect();
        let autoscaling = Arc::new(AutoScaling::new(config, metrics.clone()));
        Self {
            ec2: Arc::new(Ec2::new(config, instance_tags.cloned().collect(), metrics.clone())),
            by_filter: Mutex::default(),
            members: Batcher::new(Members(autoscaling.clone())),
            group_tags: (!group_tags.is_empty())
                .then(|| Batcher::new(GroupTags { autoscaling: autoscaling.clone(), wanted: group_tags })),
            autoscaling,
            instance_cache: Cache::new(MAX_AGE, |found| {
                found.iter().map(|instance| 1 + instance.interface_sans.len() / SANS_PER_WEIGHT).sum()
            }),
            tag_cache: Cache::new(MAX_AGE / 2, |_| 1),
            last_unlisted: Mutex::default(),
            room: Room::default(),
            metrics,
        }
    }

    pub(super) fn is_slow(&self) -> bool {
        self.ec2.service.health.is_slow() || self.autoscaling.service.health.is_slow()
    }

    pub(super) async fn probe(&self) -> Vec<Unavailable> {
        let nobody = InstanceId::nobody();
        let query = Query::Id(nobody.clone());
        let (instances, members) = tokio::join!(self.list(&query, Look::First), self.members.get(nobody, Look::First));
        instances.err().into_iter().chain(members.err()).collect()
    }

    pub(super) async fn groups(&self) -> Result<BTreeMap<String, BTreeMap<String, String>>, Unavailable> {
        let permit = self.autoscaling.service.permit().await;
        let late = |_| Unavailable::new("listing the Auto Scaling groups took too long");
        let groups = timeout(6 * MAX_AGE, self.autoscaling.groups(permit, None)).await.map_err(late)??;
        Ok(groups.into_iter().collect())
    }

    pub(super) async fn terminated(&self) -> Result<Vec<InstanceId>, Unavailable> {
        let late = |_| Unavailable::new("listing the terminated instances took too long");
        timeout(2 * MAX_AGE, self.ec2.terminated()).await.map_err(late)?
    }

    pub(super) async fn find(
        &self,
        look: Look,
        query: &Query,
        freshness: Freshness,
    ) -> Result<Vec<Arc<Instance>>, Unavailable> {
        let cached = self.instance_cache.get(query, freshness);
        self.metrics.count_lookup(freshness, cached.is_some());
        if let Some(cached) = cached {
            return Ok(cached.value);
        }

        let read = timeout(MAX_AGE, self.read(query, freshness, look)).await.ok().transpose()?;
        let read = read.filter(|read| read.read_at.elapsed() <= MAX_AGE).ok_or_else(|| {
            Unavailable::new(format!(
                "AWS gave no answer in {} s: it is slow, throttling or out of reach",
                MAX_AGE.as_secs()
            ))
        })?;
        if !read.value.is_empty() && read.value.iter().all(|instance| is_settled(instance)) {
            // An attested request is looked up by name and then by id.
            for instance in read.value.iter().filter(|_| !matches!(query, Query::Id(_))) {
                let alone = Dated { value: vec![instance.clone()], read_at: read.read_at };
                self.instance_cache.insert(Query::Id(instance.id.clone()), alone);
            }
            self.instance_cache.insert(query.clone(), read.clone());
        } else {
            self.instance_cache.remove(query);
        }
        Ok(read.value)
    }

    async fn read(
        &self,
        query: &Query,
        freshness: Freshness,
        look: Look,
    ) -> Result<Dated<Vec<Arc<Instance>>>, Unavailable> {
        let started = Instant::now();
        let (instances, member) = match query {
            Query::Id(id) if self.is_likely_listed(look) && self.known_group(id, freshness).is_none() => {
                self.list_with_group(query, id).await?
            }
            _ => (self.list(query, look).await?, None),
        };
        if instances.is_empty() && look == Look::First && matches!(query, Query::Id(_)) {
            *self.last_unlisted.lock() = Some(Instant::now());
        }
        let ahead = instances.first().filter(|_| self.is_arriving(query, look)).and_then(|it| it.private_ip);
        let place = |instance: Instance| self.place(instance, member.clone(), freshness, look);
        let placing = try_join_all(instances.into_iter().map(place));
        let (placed, alone_at) = tokio::join!(placing, OptionFuture::from(ahead.map(|ip| Box::pin(self.alone_at(ip)))));
        let placed = placed?;
        let read = Dated {
            read_at: placed.iter().map(|dated| dated.read_at).fold(started, Instant::min),
            value: Vec::from_iter(placed.into_iter().map(|dated| Arc::new(dated.value))),
        };
        if let (Some(Some((by_address, id))), [instance]) = (alone_at, &read.value[..])
            && instance.id == id
            && is_settled(instance)
        {
            self.instance_cache.insert(by_address, read.clone());
        }
        Ok(read)
    }

    /// Whether a round has found by its id what is most likely a new node. In a moment, its serving request and its Node
    /// will be looked up by its address, and each would wait for calls of its own.
    fn is_arriving(&self, query: &Query, look: Look) -> bool {
        let are_ahead = self.last_unlisted.lock().is_some_and(|at| at.elapsed() < ARRIVALS_LAST);
        are_ahead && look == Look::Again && matches!(query, Query::Id(_))
    }

    /// The only instance at an address. Its reading by id cannot tell that, as another VPC may have the address too.
    async fn alone_at(&self, address: IpAddr) -> Option<(Query, InstanceId)> {
        let query = Query::PrivateIp(address);
        let [only] =
            <[Instance; 1]>::try_from(timeout(READING_AHEAD, self.list(&query, Look::Again)).await.ok()?.ok()?).ok()?;
        Some((query, only.id))
    }

    async fn list(&self, query: &Query, look: Look) -> Result<Vec<Instance>, Unavailable> {
        let filter = ec2::filter_name(query);
        let batcher = (self.by_filter.lock().entry(filter.clone()))
            .or_insert_with(|| Batcher::new(Instances::new(self.ec2.clone(), filter)))
            .clone();
        Ok(batcher.get(query.clone(), look).await?.unwrap_or_default())
    }

    /// Auto Scaling need not be asked about what EC2 does not list. That is most of any round, and most
    /// first looks while nodes are arriving ahead of EC2.
    fn is_likely_listed(&self, look: Look) -> bool {
        look == Look::First && self.last_unlisted.lock().is_none_or(|at| at.elapsed() > ARRIVALS_AHEAD)
    }

    /// Asks both services at once. Auto Scaling's answer is awaited only if EC2 lists the instance.
    async fn list_with_group(
        &self,
        query: &Query,
        id: &InstanceId,
    ) -> Result<(Vec<Instance>, Option<Group>), Unavailable> {
        let read_at = Instant::now();
        let (listing, member) = (pin!(self.list(query, Look::First)), pin!(self.members.get(id.clone(), Look::First)));
        let (instances, member) = match select(listing, member).await {
            Either::Left((instances, member)) => (instances?, Either::Left(member)),
            Either::Right((member, listing)) => (listing.await?, Either::Right(std::future::ready(member))),
        };
        if instances.is_empty() {
            return Ok((instances, None));
        }
        Ok((instances, Some(Dated { value: member.await?, read_at })))
    }

    /// An instance's group, if that has just been read whole, or with the instance by its id.
    fn known_group(&self, id: &InstanceId, freshness: Freshness) -> Option<Group> {
        if let Some(Dated { value, read_at }) = self.autoscaling.rosters.get(id, freshness) {
            return Some(Dated { value: Some(value), read_at });
        }
        let Dated { value, read_at } = self.instance_cache.get(&Query::Id(id.clone()), freshness)?;
        // The rest of the look-up must have time to finish.
        Some(Dated { value: value.first()?.group.clone(), read_at }).filter(|_| read_at.elapsed() < MAX_AGE / 2)
    }

    /// Fills in an instance's group, unless it is `known`, and the group's tags.
    async fn place(
        &self,
        mut instance: Instance,
        known: Option<Group>,
        freshness: Freshness,
        look: Look,
    ) -> Result<Dated<Instance>, Unavailable> {
        let Dated { value, mut read_at } = match known.or_else(|| self.known_group(&instance.id, freshness)) {
            Some(known) => known,
            None => Dated { read_at: Instant::now(), value: self.members.get(instance.id.clone(), look).await? },
        };
        instance.group = value;
        if let (Some(group), Some(batcher)) = (&mut instance.group, &self.group_tags) {
            group.tags = if let Some(cached) = self.tag_cache.get(&group.name, freshness) {
                read_at = read_at.min(cached.read_at);
                cached.value
            } else {
                let asked = Instant::now();
                let tags = batcher.get(group.name.clone(), look).await?.unwrap_or_default();
                self.tag_cache.insert(group.name.clone(), Dated { value: tags.clone(), read_at: asked });
                tags
            };
        }
        Ok(Dated { value: instance, read_at })
    }
}

/// Facts that may be about to turn in a node's favour are not cached, or it would wait on them.
fn is_settled(instance: &Instance) -> bool {
    instance.private_dns_name.is_some()
        && instance.group.is_some()
        && matches!(state::activity(instance), Activity::Active)
}
