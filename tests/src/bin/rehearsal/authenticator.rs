//! The real aws-iam-authenticator in front of an API server. Its STS address cannot be set, so that name is given
//! to loopback, which needs the rehearsal's own `/etc`.

use std::process::Command;
use std::sync::Arc;

use approver_core::csr::CertificateSigningRequest;
use approver_core::testing::Csr;
use kube::{Api, ResourceExt};
use lab::aws::{Aws, Instance, Session, Sts};
use lab::{Ca, Cluster, Options, Process, Replica, Scratch, new_key, tool};
use rcgen::CertificateParams;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::shell::Admin;

const STS: &str = "sts.amazonaws.com";

pub(crate) async fn check(admin: &Admin, aws: &Aws, sts: &Sts, [own, other]: [&Instance; 2]) {
    let (scratch, ca) = (Scratch::default(), Ca::new("sts"));
    admin.run(&format!("echo 127.0.0.1 {STS} >>/etc/hosts")).await;
    tokio::spawn(add_tls(acceptor(&ca), TcpListener::bind("127.0.0.1:443").await.unwrap(), sts.url.clone()));

    let role = json!({
        "roleARN": Sts::NODE_ROLE,
        "username": "aws:{{AccountID}}:instance:{{SessionName}}",
        "groups": ["system:bootstrappers"],
    });
    let config = scratch.write("config.json", json!({"clusterID": "lab", "server": {"mapRoles": [role]}}).to_string());
    let webhook = scratch.path("webhook.conf");
    let mut server = authenticator(&sts.instance_session("none"));
    server.args(["server", "--config", &config, "--state-dir", &scratch.path(""), "--generate-kubeconfig", &webhook]);
    let server = Process::spawn(server.env("SSL_CERT_FILE", scratch.write("ca.crt", ca.identity().certificate)));
    server.says("listening on").await;

    let apiserver_flags = vec![format!("--authentication-token-webhook-config-file={webhook}")];
    let cluster = Cluster::with(Options { apiserver_flags, ..Default::default() }).await;
    let _approver = Replica::start(&cluster, &aws.url, &[]).await;

    let mut mint = authenticator(&sts.instance_session(&own.id));
    mint.args(["token", "--cluster-id=lab", "--token-only"]);
    let token = Process::run(&mut mint).await.expect(0, "k8s-aws-v1.").stdout.trim().to_owned();
    let csrs = Api::<CertificateSigningRequest>::all(Cluster::client(&cluster.kubeconfig(cluster.port, &token)).await);
    for (node, expected) in [(own, "Issued AutoApproved"), (other, "Denied RequesterMismatch")] {
        let filed = csrs.create(&Default::default(), &Csr::bootstrap(&node.name).build()).await.unwrap();
        assert_eq!(filed.spec.username, Some(format!("aws:{}:instance:{}", lab::aws::ACCOUNT, own.id)));
        assert_eq!(cluster.fate(&filed.name_any()).await.0, expected);
    }
}

/// This build does not know `AWS_EC2_METADATA_DISABLED`. With a region and credentials it has no use for metadata.
fn authenticator(session: &Session) -> Command {
    let mut command = tool("aws-iam-authenticator");
    command.envs(session.variables()).env("AWS_REGION", "us-east-1");
    command
}

fn acceptor(ca: &Ca) -> TlsAcceptor {
    let key = new_key();
    let certificate = ca.sign(&CertificateParams::new([STS.to_owned()]).unwrap(), &key);
    let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    let builder = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    Arc::new(
        builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    )
    .into()
}

async fn add_tls(acceptor: TlsAcceptor, listener: TcpListener, url: String) {
    while let Ok((near, _)) = listener.accept().await {
        let mut near = acceptor.accept(near).await.unwrap();
        let mut far = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
        tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await });
    }
}
