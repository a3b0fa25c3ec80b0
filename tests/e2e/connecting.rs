//! Which cluster a command reaches, and by which way.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use der::{Decode, Encode};
use lab::aws::{ACCOUNT, Aws};
use lab::{Ca, Cluster, Process, Replica, binary, eventually, free_port};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

/// An HTTP proxy that leads to one loopback port alone, and reports each request's first line.
async fn tunnel(listener: TcpListener, port: u16, asked: UnboundedSender<String>) {
    while let Ok((near, _)) = listener.accept().await {
        let (mut near, mut head) = (BufReader::new(near), String::new());
        while near.read_line(&mut head).await.unwrap() > 2 {}
        asked.send(head.lines().next().unwrap().to_owned()).unwrap();
        near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await });
    }
}

/// A SOCKS5 proxy that leads to one loopback port alone, whatever it is asked for.
async fn socks(listener: TcpListener, port: u16) {
    while let Ok((mut near, _)) = listener.accept().await {
        for reply in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
            assert!(near.read(&mut [0; 300]).await.unwrap() > 0);
            near.write_all(reply).await.unwrap();
        }
        let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await });
    }
}

#[tokio::test]
async fn a_kubeconfig_that_kubectl_takes_connects_or_gets_its_cause_and_fix_and_every_failure_names_the_server() {
    let (cluster, aws) = tokio::join!(Cluster::without_signer(), Aws::start(0));
    let check = async |part: &str, changes: Value| {
        let mut config: Value = fs::read_to_string(&cluster.admin_kubeconfig).unwrap().parse().unwrap();
        let section = config[format!("{part}s")][0][part].as_object_mut().unwrap();
        section.extend(changes.as_object().unwrap().clone());
        let path = cluster.scratch.write(&format!("{}.kubeconfig", fastrand::u64(..)), config.to_string());
        Process::run(binary(&aws.url).args(["check", "--allowed-asgs=workers", "--kubeconfig", &path])).await
    };
    let (listener, closed) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), format!("127.0.0.1:{}", free_port()));
    let (proxy, server) = (format!("socks5://{}", listener.local_addr().unwrap()), format!("https://{closed}"));
    tokio::spawn(socks(listener, cluster.port));
    check("cluster", json!({"server": server, "proxy-url": proxy})).await.expect(0, "NAME");
    check("cluster", json!({"server": server})).await.expect(1, &closed);
    let failed = check("cluster", json!({"proxy-url": format!("http://ana:s3cret@{closed}")})).await;
    assert!(!failed.expect(1, &format!("127.0.0.1:{} (proxy {closed})", cluster.port)).stderr.contains("s3cret"));

    let own = BASE64_STANDARD.encode(fs::read(cluster.scratch.path("serving.crt")).unwrap());
    check("cluster", json!({"certificate-authority-data": own})).await.expect(1, "not that certificate itself");
    let identity = Ca::new("old").loopback_server();
    let mut first =
        cms::cert::x509::Certificate::from_der(pem::parse(&identity.certificate).unwrap().contents()).unwrap();
    (first.tbs_certificate.version, first.tbs_certificate.extensions) = (cms::cert::x509::Version::V1, None);
    let pair = [pem::Pem::new("CERTIFICATE", first.to_der().unwrap()).to_string(), identity.key]
        .map(|it| BASE64_STANDARD.encode(it));
    check("user", json!({"client-certificate-data": pair[0], "client-key-data": pair[1]})).await.expect(2, "version 1");

    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = silent.local_addr().unwrap().to_string();
    check("cluster", json!({"server": format!("https://{address}")})).await.expect(1, &address);
}

#[tokio::test]
async fn the_proxy_variables_are_honoured() {
    let (cluster, aws) = tokio::join!(Cluster::without_signer(), Aws::start(0));
    let (listener, (sender, mut asked)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), unbounded_channel());
    let proxy = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(tunnel(listener, cluster.port, sender));
    let check = async |no_proxy: &str| {
        let mut command = binary(&aws.url);
        command.args(["check", "--allowed-asgs=workers", "--kubeconfig", &cluster.admin_kubeconfig]);
        Process::run(command.envs([("HTTPS_PROXY", &*proxy), ("NO_PROXY", no_proxy)])).await.expect(0, "");
    };
    for exempt in ["127.0.0.1", ".corp.example, 127.0.0.0/8", "*"] {
        check(exempt).await;
        assert!(asked.is_empty(), "{exempt}");
    }
    check(".corp.example").await;
    assert_eq!(asked.try_recv().unwrap(), format!("CONNECT 127.0.0.1:{} HTTP/1.1", cluster.port));
}

#[tokio::test]
async fn every_command_takes_a_context_and_the_start_up_line_says_where_it_led() {
    let (cluster, aws) = tokio::join!(Cluster::without_signer(), Aws::start(0));
    let mut kubeconfig: Value = fs::read_to_string(&cluster.admin_kubeconfig).unwrap().parse().unwrap();
    kubeconfig["current-context"] = json!("deleted");
    let path = cluster.scratch.write("several.kubeconfig", kubeconfig.to_string());

    for arguments in [
        "run --allowed-asgs=workers",
        "check --allowed-asgs=workers",
        "doctor",
        "approve --node=a",
        "user ana",
        "trust show",
        &format!(
            "pki --enable=enrollment --config={}",
            cluster.scratch.write("pki.yaml", "enrollment: {namespace: a}")
        ),
        "identities",
        "revoke a",
        &format!("join --cluster-id=lab --node-name=a --bootstrap-kubeconfig={path}"),
    ] {
        let mut command = binary(&aws.url);
        command.args(arguments.split(' ')).arg("--context=misspelt").env("KUBECONFIG", &path);
        Process::run(&mut command).await.expect(2, "misspelt");
    }

    let approver = Replica::spawn(&mut Replica::command(&path, &aws.url, &["--context=lab"])).ready().await;
    let is_start = |line: &&str| line.contains("\"starting\"");
    let line: Value =
        eventually("its first line", async || approver.stderr().lines().find(is_start)?.parse().ok()).await;
    let server = format!("https://127.0.0.1:{}/", cluster.port);
    assert_eq!([&line["cluster"], &line["account"], &line["region"]], [&server, ACCOUNT, "us-east-1"]);
}
