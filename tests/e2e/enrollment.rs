//! The `Enrollment` controller.

use std::process::Command;
use std::time::Duration;

use futures::future::join_all;
use lab::{Ca, Cluster, Mischief, OutsideCa, Process, Replica, Scratch, eventually, repository};
use serde_json::{Value, json};

use crate::metrics::names_in;
use crate::pki::{Objects, install_pki, put_secret, secret, start_pki};

async fn cluster() -> Cluster {
    let cluster = Cluster::without_signer().await;
    install_pki(&cluster, &["pki.enable={enrollment}", "pki.config.enrollment.namespace=access"]).await;
    cluster.kubectl_ok("wait --for condition=established crd --all").await;
    cluster
}

/// One `Enrollment` with a CA of its own. Its Secret has its name.
struct Case<'a> {
    objects: Objects<'a>,
    ca: OutsideCa,
    name: String,
    spec: Value,
}

impl<'a> Case<'a> {
    async fn new(cluster: &'a Cluster, protocol: &str, mischief: Option<(&'static str, Mischief)>) -> Self {
        let (ca, name) = (OutsideCa::start().await, format!("{protocol}-{:08x}", fastrand::u32(..)));
        ca.state().mischief = mischief;
        let example = std::fs::read_to_string(repository(&format!("examples/enrollment-{protocol}.yaml"))).unwrap();
        let example = example
            .replace("https://connector-service.example", &ca.url)
            .replace("https://est.example", &ca.url)
            .replace("username: prod", "username: lab");
        let mut spec = serde_saphyr::from_str::<Value>(&example).unwrap()["spec"].take();
        (spec["caBundle"], spec["secretName"], spec["tokenSecretRef"]["name"]) =
            (json!(ca.root), json!(name), json!(format!("{name}-token")));
        let case = Self { objects: Objects(cluster, "Enrollment"), ca, name, spec };
        case.set_token(&format!("{}\n", OutsideCa::TOKEN)).await;
        case
    }

    async fn create(self) -> Self {
        self.objects.create(&self.name, self.spec.clone()).await;
        self
    }

    async fn set_token(&self, token: &str) {
        put_secret(self.objects.0, &format!("{}-token", self.name), token).await;
    }

    async fn reaches(&self, reason: &str, text: &str) -> Value {
        self.objects.reaches(&self.name, reason, text).await
    }

    async fn called(&self, step: &str, times: usize) {
        eventually(step, async || (self.ca.calls(step) >= times).then_some(())).await;
    }

    async fn renew(&self) {
        self.objects
            .patch(
                &self.name,
                json!({"metadata": {"annotations": {"kube-approver.io/renew": fastrand::u32(..).to_string()}}}),
            )
            .await;
    }

    /// `tls.crt`, `tls.key` and `ca.crt`.
    async fn stored(&self) -> [String; 3] {
        let mut data = secret(self.objects.0, &self.name).await;
        ["tls.crt", "tls.key", "ca.crt"].map(|key| data.remove(key).unwrap_or_default())
    }

    async fn changed_from(&self, old: &[String; 3]) -> [String; 3] {
        eventually("a new key", async || Some(self.stored().await).filter(|new| new[1] != old[1])).await
    }

    async fn assert_authenticates(&self) {
        let [certificate, key, ca] = self.stored().await;
        let ask = async |builder: reqwest::ClientBuilder| {
            let client = builder
                .no_proxy()
                .tls_certs_only([reqwest::Certificate::from_pem(self.ca.root.as_bytes()).unwrap()])
                .build()
                .unwrap();
            client.get(format!("{}/management", self.ca.url)).send().await.unwrap().status().as_u16()
        };
        let identity = reqwest::Identity::from_pem((certificate + &key).as_bytes()).unwrap();
        assert_eq!(
            (ask(reqwest::Client::builder().identity(identity)).await, ask(reqwest::Client::builder()).await),
            (200, 403)
        );
        assert!(ca.contains(&self.ca.root));
    }
}

async fn assert_no_secret_shows(cluster: &Cluster, pki: &Replica) {
    let shown = pki.stderr() + &cluster.kubectl("get enrollments,events -A -o yaml").await.expect(0, "Ready").stdout;
    assert!(!shown.contains("s3cret") && !shown.contains("PRIVATE KEY"));
}

#[tokio::test]
async fn both_protocols_enroll_and_renew_when_due_and_on_request() {
    let cluster = cluster().await;
    let pki = start_pki(&cluster).await;
    let journey = async |protocol| {
        // EST servers may break their base64 into lines.
        let case = Case::new(&cluster, protocol, Some(("simpleenroll", Mischief::Edit("MI", "M\r\nI")))).await;
        case.ca.state().lifetime = Duration::from_secs(25);
        let case = case.create().await;
        let status = case.reaches("Enrolled", "").await;
        case.ca.state().lifetime = Duration::from_hours(1);
        assert!(
            ["managementUrl", "establishedAt", "lastSync", "notBefore"].iter().all(|field| status[field].is_string()),
            "{status}"
        );
        cluster
            .kubectl("-n access get enrollments")
            .await
            .expect(0, &format!("True    Enrolled   {}", status["notAfter"].as_str().unwrap()));
        let expiry = status["notAfter"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
        assert_eq!(
            pki.metric(&format!("enrollment_expiry_timestamp_seconds{{enrollment=\"{}\"", case.name)).await,
            expiry as f64
        );
        case.assert_authenticates().await;

        let when_due = case.changed_from(&case.stored().await).await;
        assert!(expiry - jiff::Timestamp::now().as_second() <= 8, "it renewed early");
        case.renew().await;
        case.changed_from(&when_due).await;
        case.assert_authenticates().await;

        cluster.kubectl_ok(&format!("-n access delete secret {}", case.name)).await;
        case.ca.state().tokens.insert(OutsideCa::TOKEN.into());
        case.renew().await;
        case.reaches("CertificateLost", "never enrolls twice").await;
        let state = case.ca.state();
        assert_eq!((state.enrolled, state.renewed), (1, 2));
    };
    tokio::join!(journey("connector"), journey("est"));
    cluster.kubectl_ok("-n access delete enrollments --all").await;
    eventually("the gauges to go", async || (!pki.metrics().await.contains('{')).then_some(())).await;
}

#[tokio::test]
async fn a_refusal_waits_for_a_new_token_and_a_passing_fault_is_retried() {
    let cluster = cluster().await;
    let pki = start_pki(&cluster).await;
    let refused = async |protocol| {
        let case = Case::new(&cluster, protocol, None).await;
        case.set_token("wrong-s3cret").await;
        let case = case.create().await;
        case.reaches("Refused", "403 Forbidden: the token [hidden] is wrong or spent").await;
        case
    };
    let retried = async |(protocol, step, mischief, reason, text)| {
        let case = Case::new(&cluster, protocol, Some((step, mischief))).await.create().await;
        case.reaches(reason, text).await;
        case.called(step, 2).await;
        case.ca.state().mischief = None;
        case.reaches("Enrolled", "").await;
        let state = case.ca.state();
        let bodies: std::collections::HashSet<_> = state.calls.iter().filter(|call| call.0 == step).collect();
        assert_eq!((state.enrolled, bodies.len()), (1, 1), "the same request must be sent again");
    };
    let faults = [
        ("connector", "info", Mischief::Page(503), "Unavailable", "503 Service Unavailable with an HTML page"),
        ("connector", "certificates", Mischief::Page(500), "Unavailable", "500"),
        ("connector", "certificates", Mischief::Stall, "Unavailable", "timed out"),
        ("est", "simpleenroll", Mischief::Wait, "Pending", "has yet to decide"),
    ];
    let (waiting, _) = tokio::join!(join_all(["connector", "est"].map(refused)), join_all(faults.map(retried)));
    assert_no_secret_shows(&cluster, &pki).await;

    // Half a minute has gone by, and a restart must not ask again either.
    drop(pki);
    let _pki = start_pki(&cluster).await;
    for (case, step) in waiting.iter().zip(["info", "simpleenroll"]) {
        case.set_token(OutsideCa::TOKEN).await;
        case.reaches("Enrolled", "").await;
        assert_eq!(case.ca.calls(step), 2);
    }
}

#[tokio::test]
async fn a_bad_reply_gets_a_condition_and_leaves_the_certificate_as_it_was() {
    let cluster = cluster().await;
    let pki = start_pki(&cluster).await;
    let connector = [
        ("management", Mischief::Page(200), "an HTML page"),
        ("management", Mischief::Edit("CN=", "XX="), "subject is malformed"),
        ("management", Mischief::Edit("rsa2048", "rsa512"), "key-algorithm"),
        ("management", Mischief::Edit("https://", "http://"), "not plain https://"),
        ("management", Mischief::Edit("127.0.0.1", "localhost"), "\"localhost\", which is not in spec.allowedHosts"),
        ("management", Mischief::Edit("urls", "links"), "missing field `urls`"),
        ("renewals", Mischief::Edit("LS0t", "!!!!"), "is not base64"),
    ];
    let est = [
        ("simplereenroll", Mischief::Edit("MI", "!!"), "is not base64"),
        ("cacerts", Mischief::Edit("MI", "AA"), "PKCS#7"),
    ];
    let journey = async |protocol, step, own: &[(&'static str, Mischief, &str)]| {
        let case = Case::new(&cluster, protocol, None).await.create().await;
        case.reaches("Enrolled", "").await;
        let stored = case.stored().await;
        let common = [
            (step, Mischief::OtherKey, "for another key"),
            (step, Mischief::OtherSubject, "another subject"),
            (step, Mischief::OtherIssuer, "chains to the CA"),
            (step, Mischief::Redirect, "redirects are never followed"),
            (step, Mischief::Huge, "over 1 MiB"),
        ];
        for &(step, mischief, text) in own.iter().chain(&common) {
            case.ca.state().mischief = Some((step, mischief));
            case.renew().await;
            case.reaches("BadReply", text).await;
            assert_eq!(case.stored().await, stored, "{mischief:?}");
        }
        case.ca.state().mischief = None;
        case.objects.patch(&case.name, json!({"spec": {"caBundle": Ca::new("another").identity().certificate}})).await;
        case.reaches("UntrustedServer", "").await;
        assert_eq!((case.stored().await, case.ca.calls("redirected")), (stored.clone(), 0));

        case.objects.patch(&case.name, json!({"spec": {"caBundle": case.ca.root}})).await;
        case.changed_from(&stored).await;
    };
    tokio::join!(journey("connector", "renewals", &connector), journey("est", "simplereenroll", &est));

    let first =
        Case::new(&cluster, "connector", Some(("info", Mischief::Edit("https://", "http://")))).await.create().await;
    first.reaches("BadReply", "not plain https://").await;
    assert_eq!((first.stored().await, first.ca.calls("certificates")), (Default::default(), 0));
    assert_no_secret_shows(&cluster, &pki).await;
}

#[tokio::test]
async fn real_cas_habits_do_not_end_the_renewals() {
    let cluster = cluster().await;
    let pki = start_pki(&cluster).await;
    let renews = async |step, mischief| {
        let case = Case::new(&cluster, "est", Some((step, mischief))).await.create().await;
        case.reaches("Enrolled", "").await;
        for _ in 0..2 {
            let stored = case.stored().await;
            case.renew().await;
            case.changed_from(&stored).await;
        }
    };
    let passing_404 = async |protocol, step| {
        let case = Case::new(&cluster, protocol, Some((step, Mischief::Page(404)))).await;
        case.ca.state().lifetime = Duration::from_secs(40);
        let case = case.create().await;
        case.reaches("Refused", "404").await;
        let (stored, labels) = (case.stored().await, format!("{{kind=\"Enrollment\",name=\"{}\"}}", case.name));
        assert_eq!(pki.metric(&format!("pki_ready{labels}")).await, 0.0);
        let expiry = pki.metric(&format!("pki_expiry_timestamp_seconds{labels}")).await;
        assert_eq!(expiry - pki.metric(&format!("pki_renewal_timestamp_seconds{labels}")).await, 12.0);
        case.ca.state().mischief = None;
        case.changed_from(&stored).await;
        pki.metric_reaches(&format!("pki_ready{labels}"), 1).await;
    };
    // The token is spent before the gateway is named, so a spec that lacks it must be mendable.
    let gateway = async {
        let on_gateway = Mischief::Edit(r#""infoUrl":"https://127.0.0.1"#, r#""infoUrl":"https://localhost"#);
        let case = Case::new(&cluster, "connector", Some(("info", on_gateway))).await.create().await;
        assert_eq!(case.spec["allowedHosts"], json!(["gateway.example"]));
        case.reaches("BadReply", "not in spec.allowedHosts").await;
        case.objects.patch(&case.name, json!({"spec": {"allowedHosts": ["localhost"]}})).await;
        case.reaches("Enrolled", "").await;
        assert_eq!(case.ca.state().enrolled, 1);
    };
    tokio::join!(
        renews("simpleenroll", Mischief::AddSan),
        renews("simplereenroll", Mischief::Ber),
        renews("cacerts", Mischief::Ber),
        passing_404("connector", "management"),
        passing_404("est", "simplereenroll"),
        gateway,
    );

    let alerts = std::fs::read_to_string(repository("deploy/helm/kube-approver/files/pki-alerts.yaml")).unwrap();
    assert!(names_in(&alerts).len() == 4 && names_in(&alerts).is_subset(&names_in(&pki.metrics().await)));
    pki.metric_reaches("pki_leader", 1).await;
}

#[tokio::test]
async fn a_kill_at_any_step_never_enrolls_twice_or_loses_a_stored_key() {
    let cluster = cluster().await;
    let pki = start_pki(&cluster).await;
    let steps = [
        ("connector", "info", Mischief::Stall, "Enrolled"),
        ("connector", "certificates", Mischief::Stall, "Enrolled"),
        ("connector", "certificates", Mischief::LoseReply, "Refused"),
        ("connector", "management", Mischief::Stall, "Enrolled"),
        ("connector", "renewals", Mischief::LoseReply, "Enrolled"),
        ("est", "cacerts", Mischief::Stall, "Enrolled"),
        ("est", "simpleenroll", Mischief::Stall, "Enrolled"),
        ("est", "simpleenroll", Mischief::LoseReply, "Refused"),
        ("est", "simplereenroll", Mischief::LoseReply, "Enrolled"),
    ];
    let reach = async |(protocol, step, mischief, _): (_, &'static str, _, _)| {
        let case = Case::new(&cluster, protocol, Some((step, mischief))).await.create().await;
        if ["renewals", "simplereenroll"].contains(&step) {
            case.reaches("Enrolled", "").await;
            case.renew().await;
        }
        case.called(step, 1).await;
        let data = secret(&cluster, &case.name).await;
        let pending = data
            .get("pending")
            .map(|pending| serde_json::from_str::<Value>(pending).unwrap()["key"].as_str().unwrap().to_owned());
        (case, pending.unwrap_or_else(|| data["tls.key"].clone()))
    };
    let cases = join_all(steps.map(reach)).await;
    drop(pki);
    cases.iter().for_each(|(case, _)| case.ca.state().mischief = None);

    let _pki = start_pki(&cluster).await;
    for ((case, key), (_, step, _, reason)) in cases.iter().zip(steps) {
        case.reaches(reason, "").await;
        if reason == "Enrolled" {
            eventually("the key from before the kill", async || {
                (case.stored().await[1] == *key && !key.is_empty()).then_some(())
            })
            .await;
            case.assert_authenticates().await;
        }
        assert_eq!(case.ca.state().enrolled, 1, "{step}");
    }
}

#[tokio::test]
async fn a_status_conflict_is_retried_and_a_secret_has_one_owner() {
    let cluster = cluster().await;
    let pki = start_pki(&cluster).await;
    let owner = Case::new(&cluster, "connector", None).await.create().await;
    // Labels change the version without queueing the object, so each reconcile meets a conflict.
    let meddle = async {
        for n in 0.. {
            owner.objects.patch(&owner.name, json!({"metadata": {"labels": {"n": n.to_string()}}})).await;
            if owner.ca.calls("management") > 0 {
                break;
            }
        }
    };
    tokio::join!(meddle, owner.reaches("Enrolled", ""));
    assert!(owner.ca.calls("management") == 1 && !pki.stderr().contains("could not write the status"));

    let (stored, mut rival) = (owner.stored().await, Case::new(&cluster, "est", None).await);
    rival.spec["secretName"] = json!(owner.name);
    let rival = rival.create().await;
    rival.reaches("SecretNotOwned", &owner.name).await;
    assert_eq!((owner.stored().await, rival.ca.state().calls.len()), (stored, 0));
}

#[tokio::test]
async fn strongswans_est_client_enrolls_with_the_stand_in() {
    if Command::new("pki").arg("--help").output().is_err() {
        return lab::skip("strongSwan's pki is not installed");
    }
    let (ca, scratch) = (OutsideCa::start().await, Scratch::default());
    scratch.write("root.pem", &ca.root);
    let script = r#"
        pki --estca --url "$0" --cacert root.pem --caout ca.pem --outform pem
        pki --gen > key.der
        pki --req --in key.der --dn 'O=Example, CN=strongswan' > request.der
        pki --est --url "$0" --in request.der --cacert root.pem --cacert ca-1.pem --userpass "lab:$1" > leaf.der
        pki --print --in leaf.der"#;
    let output =
        Process::run(Command::new("sh").current_dir(scratch.path("")).args(["-ec", script, &ca.url, OutsideCa::TOKEN]))
            .await;
    output.expect(0, "CN=strongswan").expect(0, "CN=outside issuer");
    assert_eq!(ca.state().enrolled, 1);
}
