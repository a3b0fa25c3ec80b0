//! A strict stand-in for AWS. It speaks the wire format to the real SDK, enforces the documented
//! limits that moto does not, and can be slow or broken on request.

mod autoscaling;
mod ec2;
mod iam;
mod instance;
mod metadata;
mod sts;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use jiff::fmt::rfc2822::DateTimePrinter;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use self::instance::{ACCOUNT, Instance};
pub use self::metadata::Metadata;
pub use self::sts::{Session, Sts, StsState};
use crate::proxy::background;

/// How every call fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Each service's own throttling error.
    Throttle,
    /// Status 500.
    ServerError,
    /// Each service's own refusal of permission.
    Forbid,
    /// Only Auto Scaling refuses.
    ForbidAutoScaling,
    /// No answer until the fault is lifted. The answer is then the one that was true when asked.
    Hang,
    /// Status 200 with a web page.
    Garbage,
    /// Answers that have this text end right after it, with a Content-Length to match.
    EndAfter(&'static str),
    /// Status 500 for a `DescribeInstances` that names no ids, as when a zone is disrupted.
    FailFilters,
    /// Each service's refusal of expired credentials.
    Expired,
    /// Its refusal of a signature that is 20 minutes old, in an answer dated that far ahead.
    ClockAhead,
    /// STS refuses to grant this account's role, with this code.
    RefuseRole(&'static str),
}

/// What the stand-in knows, and how it behaves.
#[derive(Default)]
pub struct Cloud {
    /// The instances, by id.
    pub instances: BTreeMap<String, Instance>,
    /// The groups, with their tags.
    pub groups: BTreeMap<String, Vec<(String, String)>>,
    /// Added to every call.
    pub latency: Duration,
    /// Makes every list start with an empty page, and go on in pages of seven.
    pub odd_pages: bool,
    /// The action of every call so far.
    pub calls: Vec<String>,
    /// How many of those were for the terminated instances.
    lists_of_ends: usize,
    /// The calls that broke a limit or asked for everything.
    pub abuses: Vec<String>,
    /// The instance profiles whose roles trust an account as well as EC2.
    pub loosely_trusting: Vec<String>,
    /// Makes the sessions of its role last only this long.
    pub session_length: Option<SignedDuration>,
    /// Makes EC2 refuse the parameter `IncludeManagedResources` as unknown.
    pub predates_managed_resources: bool,
    /// Its account and region, unless they are the approver's own.
    place: Option<Place>,
    /// Tokens spent and when, for each service. Both get EC2's bucket: 100, refilled at 20 a second.
    spent: HashMap<bool, (f64, Instant)>,
}

/// An account and a region.
type Place = (String, String);

struct Refusal(StatusCode, &'static str, String);

struct Form(Vec<(String, String)>);

impl Form {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// The values of `<prefix>.1`, `<prefix>.2` and so on.
    fn list(&self, prefix: &str) -> Vec<&str> {
        let is_member = |name: &str| {
            name.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.')).is_some_and(|n| n.parse::<u32>().is_ok())
        };
        self.0.iter().filter(|(name, _)| is_member(name)).map(|(_, value)| value.as_str()).collect()
    }
}

impl Cloud {
    fn place(&self) -> (&str, &str) {
        self.place.as_ref().map_or((ACCOUNT, "us-east-1"), |(account, region)| (account, region))
    }

    fn abuse(&mut self, code: &'static str, message: &str) -> Refusal {
        self.abuses.push(format!("{code}: {message}"));
        Refusal(StatusCode::BAD_REQUEST, code, message.to_owned())
    }

    /// One page of `items`, and the token for the next.
    fn page<'a, T>(&self, form: &Form, items: &'a [T], size: usize) -> (&'a [T], Option<usize>) {
        let Some(from) = form.get("NextToken").map(|token| token.parse().unwrap()).or((!self.odd_pages).then_some(0))
        else {
            return (&[], Some(0));
        };
        let to = items.len().min(from + if self.odd_pages { 7 } else { size });
        (&items[from.min(to)..to], (to < items.len()).then_some(to))
    }

    fn is_over_the_rate(&mut self, is_ec2: bool) -> bool {
        let (spent, since) = self.spent.entry(is_ec2).or_insert((0.0, Instant::now()));
        (*spent, *since) = ((*spent - 20.0 * since.elapsed().as_secs_f64()).max(0.0) + 1.0, Instant::now());
        let is_over = *spent > 100.0;
        self.abuses.extend(is_over.then(|| "over the rate limit".to_owned()));
        is_over
    }

    fn answer(&mut self, form: &Form, is_ec2: bool, fault: Option<Fault>) -> Result<String, Refusal> {
        let action = form.get("Action").unwrap_or_default();
        self.calls.push(action.to_owned());
        self.lists_of_ends += usize::from(form.list("Filter.1.Value") == ["terminated"]);
        let refuse =
            |status: u16, code| Err(Refusal(StatusCode::from_u16(status).unwrap(), code, "as requested".to_owned()));
        match (self.is_over_the_rate(is_ec2).then_some(Fault::Throttle).or(fault), is_ec2, action) {
            (Some(Fault::Throttle), true, _) => refuse(503, "RequestLimitExceeded"),
            (Some(Fault::Throttle), false, _) => refuse(400, "Throttling"),
            (Some(Fault::ServerError), ..) => refuse(500, "InternalError"),
            (Some(Fault::Forbid), true, _) => refuse(403, "UnauthorizedOperation"),
            (Some(Fault::Forbid | Fault::ForbidAutoScaling), false, _) => refuse(403, "AccessDenied"),
            (Some(Fault::Expired | Fault::ClockAhead), true, _) => refuse(400, "RequestExpired"),
            (Some(Fault::Expired), false, _) => refuse(403, "ExpiredToken"),
            (Some(Fault::ClockAhead), false, _) => refuse(403, "SignatureDoesNotMatch"),
            (Some(Fault::Garbage), ..) => Ok("<html><body>Please sign in</body></html>".to_owned()),
            (Some(Fault::FailFilters), true, _) if form.get("InstanceId.1").is_none() => refuse(500, "InternalError"),
            (_, true, "DescribeInstances") => self.describe_instances(form),
            (_, false, "DescribeAutoScalingInstances") => self.describe_members(form),
            (_, false, "DescribeAutoScalingGroups") => self.describe_groups(form),
            (Some(Fault::RefuseRole(code)), _, "AssumeRole") => refuse(400, code),
            (_, false, "AssumeRole") => self.assume_role(form),
            (_, false, "GetInstanceProfile") => Ok(self.instance_profile(form)),
            _ => Err(self.abuse("InvalidAction", action)),
        }
    }
}

#[derive(Default)]
struct Shared {
    cloud: Mutex<Cloud>,
    fault: watch::Sender<Option<Fault>>,
    elsewhere: Mutex<HashMap<Place, Arc<Shared>>>,
}

/// The running stand-in.
pub struct Aws {
    /// Its endpoint.
    pub url: String,
    shared: Arc<Shared>,
    _server: JoinSet<()>,
}

impl Aws {
    /// Starts it with the group `workers`, holding [`Instance::worker`] 0 up to `workers`.
    pub async fn start(workers: u32) -> Self {
        let shared = Arc::<Shared>::default();
        let (url, server) = serve(Router::new().route("/", post(handle)).with_state(shared.clone())).await;
        let aws = Self { url, shared, _server: server };
        (0..workers).for_each(|n| aws.put(Instance::worker(n)));
        aws
    }

    /// The external id that every other account's role wants.
    pub const EXTERNAL_ID: &str = "prod";

    /// Adds an empty account or region behind the same endpoint, with faults and limits of its own.
    pub fn elsewhere(&self, account: &str, region: &str) -> Self {
        let (shared, place) = (Arc::<Shared>::default(), (account.to_owned(), region.to_owned()));
        shared.cloud.lock().unwrap().place = Some(place.clone());
        self.shared.elsewhere.lock().unwrap().insert(place, shared.clone());
        Self { url: self.url.clone(), shared, _server: JoinSet::new() }
    }

    /// Adds so many accounts, and returns them with a config that admits the group `workers` of each.
    pub fn with_other_accounts(&self, count: u64) -> (Vec<Self>, Value) {
        let ids = Vec::from_iter((0..count).map(|n| (210_000_000_000 + n).to_string()));
        let reader = |id| json!({"roleArn": format!("arn:aws:iam::{id}:role/reader"), "externalId": Self::EXTERNAL_ID});
        let allow = Vec::from_iter(ids.iter().map(|id| json!({"asg": "workers", "account": id})));
        let config = json!({"aws": {"accounts": Vec::from_iter(ids.iter().map(reader)), "allow": allow}});
        (ids.iter().map(|id| self.elsewhere(id, "us-east-1")).collect(), config)
    }

    /// Starts an STS that grants these accounts' roles too.
    pub async fn sts(&self) -> Sts {
        Sts::start_with(post(handle).with_state(self.shared.clone())).await
    }

    /// Its state, to read or change.
    pub fn cloud(&self) -> MutexGuard<'_, Cloud> {
        self.shared.cloud.lock().unwrap()
    }

    /// Adds or replaces an instance, and creates its group.
    pub fn put(&self, instance: Instance) {
        let mut cloud = self.cloud();
        if let Some(group) = &instance.group {
            cloud.groups.entry(group.clone()).or_default();
        }
        cloud.instances.insert(instance.id.clone(), instance);
    }

    /// Starts or lifts a fault.
    pub fn set_fault(&self, fault: Option<Fault>) {
        self.shared.fault.send_replace(fault);
    }

    /// How many calls it has had.
    pub fn calls(&self) -> usize {
        self.cloud().calls.len()
    }

    /// The same without the lists of terminated instances, which come by the clock.
    pub fn look_ups(&self) -> usize {
        let cloud = self.cloud();
        cloud.calls.len() - cloud.lists_of_ends
    }
}

async fn handle(State(shared): State<Arc<Shared>>, headers: HeaderMap, body: String) -> Response {
    let form = Form(form_urlencoded::parse(body.as_bytes()).into_owned().collect());
    if form.get("Action") == Some("GetCallerIdentity") {
        return sts::own_identity().await.into_response();
    }
    let scope = headers["authorization"].to_str().unwrap().split_once("Credential=").unwrap().1;
    let [key, _, region, service, ..] = Vec::from_iter(scope.split('/'))[..] else { panic!("no scope: {scope}") };
    let is_it = |(account, own): &Place| match form.get("RoleArn") {
        // As if the account had opted into no other region.
        Some(role) => role.contains(account) && region == own,
        None => key.strip_prefix(iam::ROLE_KEY).unwrap_or(ACCOUNT) == account && (region == own || service == "iam"),
    };
    let other = shared.elsewhere.lock().unwrap().iter().find(|(place, _)| is_it(place)).map(|(_, it)| it.clone());
    let (shared, is_ec2) = (other.unwrap_or(shared), service == "ec2");
    let (fault, latency) = (*shared.fault.borrow(), shared.cloud.lock().unwrap().latency);
    let due = tokio::time::Instant::now() + latency;
    let answer = shared.cloud.lock().unwrap().answer(&form, is_ec2, fault);
    tokio::time::sleep_until(due).await;
    shared.fault.subscribe().wait_for(|fault| *fault != Some(Fault::Hang)).await.unwrap();
    match answer {
        Ok(mut xml) => {
            if let Some(Fault::EndAfter(text)) = fault
                && let Some(start) = xml.rfind(text)
            {
                xml.truncate(start + text.len());
            }
            xml.into_response()
        }
        Err(refusal) => {
            let ahead = SignedDuration::from_mins(if fault == Some(Fault::ClockAhead) { 20 } else { 0 });
            let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&(Timestamp::now() + ahead)).unwrap();
            ([(header::DATE, date)], refusal.render(is_ec2)).into_response()
        }
    }
}

impl Refusal {
    fn render(self, is_ec2: bool) -> (StatusCode, String) {
        let error = tag("Error", tag("Code", self.1) + &tag("Message", self.2));
        (self.0, if is_ec2 { tag("Response", tag("Errors", error)) } else { tag("ErrorResponse", error) })
    }
}

/// Serves plain HTTP on a free loopback port, and returns the URL and the task.
pub(crate) async fn serve(router: Router) -> (String, JoinSet<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (
        format!("http://{}", listener.local_addr().unwrap()),
        background(async { axum::serve(listener, router).await.unwrap() }),
    )
}

fn tag(name: &str, content: impl std::fmt::Display) -> String {
    format!("<{name}>{content}</{name}>")
}

fn tags<T: std::fmt::Display>(name: &str, contents: impl IntoIterator<Item = T>) -> String {
    contents.into_iter().map(|content| tag(name, content)).collect()
}
