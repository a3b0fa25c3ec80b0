//! Attestations with real signatures, made by botocore.

use approver_aws::Attestation;
use approver_core::csr::{self, State};
use approver_core::testing::Csr;
use lab::aws::{Aws, Instance, Session, Sts};
use lab::{Cluster, Process, Replica, free_port, repository, tool};

use crate::ISSUED;

const CALL: &str = "Action=GetCallerIdentity&Version=2011-06-15";
const HELD: &str = "Pending RequesterNotProven";

#[derive(Clone)]
struct Proof {
    endpoint: String,
    session: Session,
    call: String,
    minutes: i32,
    headers: Vec<String>,
}

impl Proof {
    fn new(sts: &Sts, id: &str, csr: &Csr) -> Self {
        let hash = hex::encode(csr::sha256(&csr.clone().build()).unwrap());
        let headers = vec!["x-kube-approver-cluster=lab".into(), format!("x-kube-approver-csr={hash}")];
        Self { endpoint: sts.url.clone(), session: sts.instance_session(id), call: CALL.into(), minutes: 0, headers }
    }

    async fn query(&self) -> String {
        let mut python = tool("python");
        python.arg(repository("tests/e2e/presign.py")).envs(self.session.variables());
        python.args([format!("{}/?{}", self.endpoint, self.call), self.minutes.to_string()]).args(&self.headers);
        Process::run(&mut python).await.expect(0, "").stdout.clone()
    }
}

#[tokio::test]
async fn the_stand_in_takes_botocores_signature_and_no_other() {
    let sts = Sts::start().await;
    let proof = Proof { headers: vec!["x-a=1".into()], ..Proof::new(&sts, "i-0aaa1111", &Csr::bootstrap("n")) };
    let (query, http) = (proof.query().await, reqwest::Client::builder().no_proxy().build().unwrap());
    let send =
        async |query: &str, value| http.get(format!("{}/?{query}", sts.url)).header("x-a", value).send().await.unwrap();

    assert!(send(&query, "1").await.text().await.unwrap().contains("assumed-role/nodes/i-0aaa1111</Arn>"));
    let wrong_secret = Proof { session: Session { secret: "x".into(), ..proof.session.clone() }, ..proof.clone() };
    let wrong_host = Proof { endpoint: "http://127.0.0.1:1".into(), ..proof };
    for (query, value) in [
        (&query, "2"),
        (&format!("{query}&A=1"), "1"),
        (&wrong_secret.query().await, "1"),
        (&wrong_host.query().await, "1"),
    ] {
        assert_eq!(send(query, value).await.status(), 403);
    }
}

/// Shared tokens are allowed, so any fall-back to one would show as an approval.
#[tokio::test]
async fn only_a_sound_proof_is_approved_and_none_is_ever_shown() {
    let (cluster, aws, sts, elsewhere) = tokio::join!(Cluster::start(), Aws::start(2), Sts::start(), Sts::start());
    let approver =
        Replica::attesting(&cluster, &aws.url, &sts.url, &["--allow-shared-token", "--log-level=trace"]).await;
    let ([node, neighbour], mut secrets) = ([0, 1].map(Instance::worker), Vec::new());
    let mut file = async |csr: Csr, query: String| {
        let is_secret =
            |name: &str| name.ends_with("Signature") || name.ends_with("Token") || name.ends_with("Credential");
        secrets.extend(
            form_urlencoded::parse(query.as_bytes())
                .filter(|(name, _)| is_secret(name))
                .map(|(_, value)| value[..16].to_owned()),
        );
        cluster.file(csr.annotation(Attestation::ANNOTATION, &query)).await
    };
    let csr = || Csr::bootstrap(&node.name);

    let of =
        |account: &str, role: &str| sts.session(&format!("arn:aws:sts::{account}:assumed-role/{role}/{}", node.id));
    type Change<'a> = &'a dyn Fn(&mut Proof);
    let changes: [(Change, &str, &str); 14] = [
        (&|_| {}, ISSUED, "asked with its attestation"),
        (&|proof| *proof = Proof::new(&sts, &node.id, &csr()), HELD, "SignatureDoesNotMatch"),
        (&|proof| proof.headers[0] = "x-kube-approver-cluster=other".into(), HELD, "SignatureDoesNotMatch"),
        (&|proof| proof.minutes = -16, HELD, "16 minutes before its request; check the node's clock"),
        (&|proof| proof.minutes = 10, HELD, "in the future"),
        (
            &|proof| proof.session = of("999999999999", "nodes"),
            "Denied RequesterMismatch",
            "is of account 999999999999",
        ),
        (&|proof| proof.session = of("123456789012", "ci"), HELD, "\"ci\" of account"),
        (&|proof| proof.session = sts.instance_session(&neighbour.id), "Denied RequesterMismatch", "not its name"),
        (&|proof| drop(proof.headers.remove(0)), HELD, "X-Amz-SignedHeaders"),
        (&|proof| drop(proof.headers.remove(1)), HELD, "X-Amz-SignedHeaders"),
        (&|proof| proof.call += "&RoleArn=x", HELD, "unknown parameter"),
        (&|proof| proof.call = CALL.replace("GetCallerIdentity", "GetSessionToken"), HELD, "Action="),
        (&|proof| proof.session.token = "A".repeat(9000), HELD, "over 8 KiB"),
        (
            &|proof| (proof.endpoint, proof.session) = (elsewhere.url.clone(), elsewhere.instance_session(&node.id)),
            HELD,
            "SignatureDoesNotMatch",
        ),
    ];
    for (change, expected, cause) in changes {
        let csr = csr();
        let mut proof = Proof::new(&sts, &node.id, &csr);
        change(&mut proof);
        let (fate, message) = cluster.fate(&file(csr, proof.query().await).await).await;
        assert!(fate == expected && message.contains(cause), "wanted {cause}, got {fate}: {message}");
    }

    let good = csr();
    let query = Proof::new(&sts, &node.id, &good).query().await;
    for edited in [
        format!("{query}&Version=2011-06-15"),
        format!("{}/?{query}", elsewhere.url),
        format!("{query}&Host=127.0.0.1"),
        "%ff\n\0".into(),
    ] {
        assert_eq!(
            cluster.fate(&file(good.clone().named(&format!("csr-{}", free_port())), edited).await).await.0,
            HELD
        );
    }

    let issued = cluster.all_csrs().await.iter().filter(|it| State::of(it) == State::Issued).count();
    for (status, cause) in [(307, "redirect"), (503, "status 503"), (200, "not understood")] {
        sts.state().fault = Some((status, elsewhere.url.clone()));
        let name = file(good.clone().named(&format!("csr-{status}")), query.clone()).await;
        let (fate, message) = cluster.fate(&name).await;
        assert!(fate == "Pending Unavailable" && message.contains(cause), "{fate}: {message}");
    }
    sts.state().ends_early = true;
    sts.state().fault = None;
    let name = file(good.clone().named("csr-cut"), query.clone()).await;
    assert_eq!(cluster.fate(&name).await.0, "Pending Unavailable");
    sts.state().padding = 64 * 1024;
    sts.state().ends_early = false;
    let (fate, message) = cluster.fate(&file(good.clone().named("csr-long"), query.clone()).await).await;
    assert!(fate == "Pending Unavailable" && message.contains("too long"), "{fate}: {message}");
    sts.state().padding = 0;
    // They are copies of each other, so not all of them pass.
    let is_one_issued =
        async || cluster.all_csrs().await.iter().filter(|it| State::of(it) == State::Issued).nth(issued).map(drop);
    lab::eventually("an approval", is_one_issued).await;

    drop(sts);
    let unreachable = Replica::attesting(&cluster, &aws.url, "http://127.0.0.1:1", &["--log-level=trace"]).await;
    let log = approver.terminate().await.stderr;
    let name = file(good.named("csr-down"), query).await;
    unreachable.logged(&name, "Unavailable").await;
    assert_eq!((cluster.state(&name).await, elsewhere.state().calls), (State::Pending, 0));

    let shown = log + &unreachable.stderr() + &cluster.kubectl("get events -A -o yaml").await.stdout;
    assert!(secrets.len() > 40 && !secrets.iter().any(|secret| shown.contains(secret)));
}
