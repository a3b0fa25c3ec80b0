//! `check`: the verdicts that `run` would give, with nothing written.

mod row;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use approver_core::Purpose;
use approver_core::cluster::{Read, SlimCsr, SlimNode};
use approver_core::csr::{self, CertificateSigningRequest, State};
use approver_core::text::list;
use approver_core::{ApiError, Decision, NodeName, NodeState, Nodes};
use approver_ops::input::{Input, Objects};
use approver_ops::{CONCURRENCY, Policy, bad_input};
use futures::stream::LocalBoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};
use kube::Client;

use self::row::{HEADINGS, Row};
use crate::commands::deployed::Access;
use crate::exit::Outcome;
use crate::output::OutputArgs;
use crate::policy::PolicyArgs;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kube-approver check --pending
  kube-approver check --config config.yaml csr-x7k2p
  kubectl get csr,nodes -o yaml | kube-approver check --config config.yaml -
  kube-approver check --allowed-asgs workers --inventory instances.json --inventory groups.json csr.yaml

Exits 1 if any verdict is deny or hold.")]
pub(crate) struct Args {
    /// Files of CSRs, Nodes and NodeIdentities as JSON or YAML, up to 256 MiB each, with - for standard input; or the
    /// names of CSRs in the cluster [default: all of the cluster's]
    #[arg(value_name = "FILE|NAME")]
    inputs: Vec<PathBuf>,

    /// Only the requests for this node, or by this instance
    #[arg(long, value_name = "NAME|INSTANCE")]
    node: Option<NodeName>,

    /// Only the requests that nobody has decided
    #[arg(long)]
    pending: bool,

    /// Instead of AWS, the output of `aws ec2 describe-instances`, and of `aws autoscaling
    /// describe-auto-scaling-instances` or `describe-auto-scaling-groups`; instead of a management cluster, that of
    /// `kubectl get machines,kubeadmconfigs -o yaml`
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    inventory: Vec<PathBuf>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    policy: PolicyArgs,
}

type Csrs = LocalBoxStream<'static, Result<Read<SlimCsr>, ApiError>>;

impl Args {
    /// One that cannot be read may well be the one that is sought.
    fn selects(&self, read: &Read<SlimCsr>, instance: Option<&str>) -> bool {
        let Ok(SlimCsr(csr)) = read else { return true };
        (!self.pending || State::of(csr) == State::Pending) && (self.is_named(csr) || instance.is_some())
    }

    fn is_named(&self, csr: &CertificateSigningRequest) -> bool {
        self.node.is_none() || csr::node_name(csr) == self.node
    }

    /// Which requests are an instance's shows only once they are judged.
    fn instance(&self, policy: &Policy) -> Option<&str> {
        self.node.as_ref().map(NodeName::as_str).filter(|name| policy.is_machine_id(name))
    }

    /// An instance that EC2 does not list still has the requests that name it.
    fn keeps(&self, csr: &CertificateSigningRequest, decision: &Decision, instance: Option<&str>) -> bool {
        let is_of = |id: &str| {
            let sessions = csr.spec.extra.iter().flat_map(|extra| extra.values().flatten());
            let names = csr.spec.username.iter().chain(csr.spec.groups.iter().flatten()).chain(sessions);
            let mut names = names.map(String::as_str).chain(decision.node.as_ref().map(NodeName::as_str));
            decision.instance.as_deref() == Some(id) || names.any(|name| name.split([':', '/', '.']).any(|it| it == id))
        };
        self.is_named(csr) || instance.is_some_and(is_of)
    }
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let policy = args.policy.or_deployed(Access::Reads).await?;
    let names: Option<Vec<&str>> = args.inputs.iter().map(|input| as_csr_name(input)).collect();
    let from_files = if names.is_some() { None } else { Some(read_files(&args.inputs)?) };
    let of_nodes = from_files.as_ref().and_then(|files| policy.approver_of_nodes(&files.nodes));
    let mut approver = if let Some(approver) = of_nodes.filter(|_| args.inventory.is_empty()) {
        if from_files.iter().all(|files| files.nodes.is_empty()) {
            eprintln!("note: the input has no Nodes, so no node has any address");
        }
        approver
    } else if args.inventory.is_empty() {
        args.policy.approver(&policy, &mut Default::default()).await?
    } else {
        let (approver, notes) = policy.approver_on(&args.inventory)?;
        notes.iter().for_each(|note| eprintln!("note: {note}"));
        approver
    };
    let (csrs, nodes): (Csrs, _) = match from_files {
        Some(Objects { csrs, nodes, records, .. }) => {
            if !records.is_empty() {
                approver = approver.record_identities(records.into_iter().collect());
            } else if policy.config().records_identities() {
                eprintln!("note: the input has no NodeIdentity objects, so the identity rule is not applied");
            }
            let nodes = HashMap::from_iter(nodes.iter().map(SlimNode::entry));
            (stream::iter(csrs).map(|csr| Ok(Ok(SlimCsr(csr)))).boxed_local(), Some(nodes).filter(|it| !it.is_empty()))
        }
        None => {
            let names = names.unwrap_or_default();
            let client = args.policy.cluster.client().await.map_err(|error| match &names[..] {
                [] => error,
                names => bad_input(format!("{}: there is no such file, and {error}", list(names))),
            })?;
            approver = approver.in_cluster(&client);
            approver.load_records().await?;
            let csrs = read_csrs(&client, &names).await?;
            (csrs, if approver.judges_clients() { Some(read_nodes(&client).await?) } else { None })
        }
    };

    let (nodes, instance) = (nodes.as_ref().map(|nodes| nodes as &dyn Nodes), args.instance(&policy));
    let explain = async |read: Read<SlimCsr>| {
        Ok::<_, ApiError>(match read {
            Ok(SlimCsr(csr)) => {
                let decision = approver.judge(&csr, Purpose::Explanation(nodes)).await;
                args.keeps(&csr, &decision, instance).then(|| Row::new(&csr, decision))
            }
            Err(unreadable) => Some(Row::unreadable(unreadable)),
        })
    };
    let selected = csrs.try_filter(|read| future::ready(args.selects(read, instance)));
    let rows = selected.map_ok(explain).try_buffered(CONCURRENCY).try_filter_map(future::ok);
    let rows: Vec<Row> = rows.try_collect().await?;
    if rows.is_empty() {
        let whose = args.node.as_ref().map(|node| format!(" for {node}")).unwrap_or_default();
        eprintln!("there is no {}request{whose}", if args.pending { "pending " } else { "" });
    }
    args.output.print(&rows, HEADINGS, Row::lines)?;
    Ok(if rows.iter().all(Row::passes) { Outcome::Yes } else { Outcome::No })
}

/// An argument names a CSR if there is no such file, and it does not look like one's name.
fn as_csr_name(input: &Path) -> Option<&str> {
    let is_file =
        input.exists() || input.extension().is_some_and(|it| ["json", "yaml", "yml"].iter().any(|known| it == *known));
    input.to_str().filter(|name| !is_file && *name != "-" && !name.contains(['/', ',', '=', '\\']))
}

/// By list, so that naming a CSR takes no right that listing them all does not.
async fn read_csrs(client: &Client, names: &[&str]) -> Result<Csrs> {
    if names.is_empty() {
        return Ok(SlimCsr::all(client).list().boxed_local());
    }
    let mut found = Vec::new();
    for name in names {
        let named =
            SlimCsr::all(client).fields(&format!("metadata.name={name}")).list().boxed_local().try_next().await?;
        found.push(Ok(named.ok_or_else(|| bad_input(format!("{name}: there is no such file, and no such CSR")))?));
    }
    Ok(stream::iter(found).boxed_local())
}

fn read_files(paths: &[PathBuf]) -> Result<Objects> {
    let mut objects = Objects::default();
    for path in paths {
        Input::read(path)?.documents()?.each(|document| objects.add(document))?;
    }
    if objects.csrs.is_empty() && !objects.has_empty_list {
        let names = list(paths.iter().map(|path| path.display()));
        return Err(bad_input(format!("{names}: there is no CertificateSigningRequest")));
    }
    Ok(objects)
}

async fn read_nodes(client: &Client) -> Result<HashMap<String, NodeState>, ApiError> {
    SlimNode::all(client).list().map_ok(|read| SlimNode::from_read(read).entry()).try_collect().await
}
