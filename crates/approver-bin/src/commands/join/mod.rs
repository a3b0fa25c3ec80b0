//! `join`: on the node, get the kubelet's first certificate by attestation.

mod kubeadm_flags;

use std::os::unix::fs::chroot;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use approver_aws::{ClusterId, Region};
use approver_core::text::parse_duration;
use approver_ops::bad_input;
use approver_ops::join::{Bootstrap, Join, Joined, fold};

use self::kubeadm_flags::{KubeadmFlags, Others};
use crate::exit::Outcome;
use crate::output;

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
Examples, on the node before the kubelet starts:
  kube-approver join --cluster-id prod 10.0.0.10:6443 --token TOKEN --discovery-token-ca-cert-hash sha256:HEX
  kube-approver join --cluster-id prod --kubeadm-config /run/kubeadm/kubeadm-join-config.yaml
  kube-approver join --cluster-id prod --bootstrap-kubeconfig /etc/kubernetes/join.conf

It takes every flag of `kubeadm join`, and passes over those that only kubeadm needs.
It needs the instance's role, and no IAM permission."
)]
pub(crate) struct Args {
    /// The approver's --cluster-id
    #[arg(long, value_name = "ID")]
    cluster_id: ClusterId,

    /// The name that the kubelet will take [default: the one that kubeadm would give; with --bootstrap-kubeconfig,
    /// local-hostname in instance metadata]
    #[arg(long, value_name = "NAME")]
    node_name: Option<String>,

    /// The kubelet's --cert-dir
    #[arg(long, default_value = "/var/lib/kubelet/pki", value_name = "FOLDER")]
    cert_dir: PathBuf,

    /// Also write a kubeconfig with the certificate, for a kubelet that does not rotate it
    #[arg(long, value_name = "FILE")]
    write_kubeconfig: Option<PathBuf>,

    /// How long to wait in all, once the instance is out of any warm pool
    #[arg(long, default_value = "30m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,

    /// The instance's region [default: AWS_REGION, the AWS profile, then instance metadata]
    #[arg(long)]
    region: Option<Region>,

    /// When to file a request with a new proof, as one is good for 15 minutes
    #[arg(long, hide = true, default_value = "10m", value_parser = parse_duration)]
    sign_afresh_after: Duration,

    #[command(flatten)]
    bootstrap: BootstrapArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The cluster, by kubeadm's flags, its JoinConfiguration or a kubeconfig", group = KubeadmFlags::cluster())]
struct BootstrapArgs {
    #[command(flatten)]
    kubeadm: KubeadmFlags,

    /// A file with kubeadm's JoinConfiguration
    #[arg(long, visible_alias = "config", value_name = "FILE", conflicts_with_all = ["bootstrap_kubeconfig", "context"])]
    kubeadm_config: Option<PathBuf>,

    /// A kubeconfig with a bootstrap token
    #[arg(long, default_value = "/etc/kubernetes/bootstrap-kubelet.conf", value_name = "FILE")]
    bootstrap_kubeconfig: PathBuf,

    /// That kubeconfig's context to use [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl BootstrapArgs {
    fn read(self) -> Result<Bootstrap> {
        Ok(match (self.kubeadm.bootstrap().map_err(bad_input)?, self.kubeadm_config) {
            (Some(bootstrap), _) => bootstrap,
            (None, Some(path)) => Bootstrap::kubeadm_config(path)?,
            (None, None) => Bootstrap::kubeconfig(self.bootstrap_kubeconfig, self.context),
        })
    }
}

pub(crate) async fn execute(args: Args) -> Result<Outcome> {
    let Others { is_dry_run, ref rootfs } = args.bootstrap.kubeadm.others;
    if let Some(root) = rootfs {
        let entered = chroot(root).and_then(|()| std::env::set_current_dir("/"));
        entered.with_context(|| format!("could not make {} the root (--rootfs)", root.display()))?;
    }
    let mut join = Join::new(args.cluster_id, args.bootstrap.read()?);
    let name = args.node_name.as_deref().map(fold).filter(|name| !name.is_empty()).map(|name| name.parse());
    join.node_name = name.transpose().map_err(|invalid| bad_input(format!("--node-name: {invalid}")))?;
    (join.cert_dir, join.write_kubeconfig, join.region) = (args.cert_dir, args.write_kubeconfig, args.region);
    (join.timeout, join.sign_afresh_after) = (args.timeout, args.sign_afresh_after);

    let tell = |status: &str| eprintln!("{status}");
    output::print(if is_dry_run {
        format!("would ask for the certificate of {}\n", join.node(tell).await?)
    } else {
        let Joined { node, certificate, had_one, .. } = join.run(tell).await?;
        format!("{node} has {} certificate in {}\n", if had_one { "a valid" } else { "its" }, certificate.display())
    })?;
    Ok(Outcome::Yes)
}
