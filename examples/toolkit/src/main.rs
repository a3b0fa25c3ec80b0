//! A platform team's own tool, with kube-approver's checks and its join built in.

use std::error::Error;

use approver_core::text::printable;
use approver_ops::doctor::{self, Options};
use approver_ops::join::{Bootstrap, Join};
use approver_ops::{Config, Policy};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["doctor", config] => {
            let policy = Policy::new(Config::load(config)?)?;
            for finding in doctor::examine(kube::Config::infer().await?, &policy, &Options::default()).await? {
                println!("{} {}: {}", finding.status.as_str(), finding.check, printable(&finding.message, 500));
            }
        }
        ["join", cluster_id, kubeconfig, folder] => {
            let mut join = Join::new(cluster_id.parse()?, Bootstrap::kubeconfig(kubeconfig, None));
            join.cert_dir = folder.into();
            let joined = join.run(|status| eprintln!("{status}")).await?;
            println!("{} has {}", joined.node, joined.certificate.display());
        }
        _ => return Err("give `doctor CONFIG`, or `join CLUSTER-ID KUBECONFIG FOLDER`".into()),
    }
    Ok(())
}
