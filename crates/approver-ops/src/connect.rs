//! Kubernetes clients, with errors that name their cause.

use std::fmt::Display;

use anyhow::Result;
use approver_core::cluster;
use approver_core::text::causes;
use kube::config::KubeconfigError;
use kube::{Client, Config};

use crate::bad_input;

/// The parser's later lines quote the file, which holds credentials.
pub fn unusable(name: impl Display, error: &KubeconfigError) -> anyhow::Error {
    bad_input(format!("{name}: {}", error.to_string().lines().next().unwrap_or_default()))
}

pub fn deciding_client(config: Config) -> Result<Client> {
    cluster::deciding_client(config).map_err(|error| refused(&error))
}

pub fn client(config: Config) -> Result<Client> {
    cluster::client(config).map_err(|error| refused(&error))
}

fn refused(error: &kube::Error) -> anyhow::Error {
    let cause = causes(error);
    if cause.contains("UnsupportedCertVersion") {
        return bad_input(
            "the kubeconfig's client certificate is X.509 version 1, which kubectl takes and this program cannot; \
             issue it again with any extension, such as extendedKeyUsage=clientAuth",
        );
    }
    bad_input(format!("the kubeconfig cannot be used: {cause}"))
}
