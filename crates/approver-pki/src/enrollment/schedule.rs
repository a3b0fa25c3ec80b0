//! When an `Enrollment` is renewed, and when a failure is tried again.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fakes::api_server::{ANY, Fault};
use parking_lot::Mutex;
use serde_json::json;

use super::authority::{Issued, Terms};
use super::http::Https;
use super::*;
use crate::scene::Scene;
use crate::subject::Subject;

const HOUR: Duration = Duration::from_hours(1);

#[derive(Clone)]
struct Ca {
    scene: Scene,
    /// How each sync fails, and the minutes of those that have.
    fault: Arc<Mutex<(Option<Error>, Vec<f64>)>>,
    /// How long it takes to sign.
    delay: Duration,
}

#[async_trait]
impl Authority for Ca {
    async fn first_terms(&self, _: &Https) -> Result<Terms, Error> {
        let (submit_url, management_url) = Default::default();
        Ok(Terms { subject: Subject::parse("CN=prod")?, sans: None, rsa_bits: 2048, submit_url, management_url })
    }

    async fn next_terms(&self, https: &Https, _: &str, _: &Certificate) -> Result<Terms, Error> {
        if let (Some(error), failures) = &mut *self.fault.lock() {
            failures.push(self.scene.minute());
            return Err(error.clone());
        }
        self.first_terms(https).await
    }

    async fn submit(&self, _: &Https, _: &Terms, request: &[u8]) -> Result<Issued, Error> {
        tokio::time::sleep(self.delay).await;
        let authorities = Certificate::from_pem(self.scene.ca.pem().as_bytes())?;
        Ok(Issued { certificates: vec![self.scene.sign(request)], authorities })
    }
}

impl Ca {
    fn new(lifetime: Duration) -> Self {
        Self { scene: Scene::new(lifetime), fault: Arc::default(), delay: Duration::ZERO }
    }

    async fn play(&self, script: impl Future<Output = ()>) {
        let token = json!({"metadata": {"name": "token"}, "data": {"token": BASE64_STANDARD.encode("t")}});
        self.scene.put("secrets", token);
        let spec = json!({
            "protocol": "connector",
            "url": "https://127.0.0.1:1",
            "caBundle": self.scene.ca.pem(),
            "tokenSecretRef": {"name": "token"},
            "secretName": "out",
        });
        let ca = self.clone();
        let authority: Speaks = Box::new(move |_| Ok(Box::new(ca.clone())));
        self.scene
            .play(Enroller { authority, ..Enroller::new("access", &mut Registry::default()) }, spec, script)
            .await;
    }

    fn reason(&self) -> serde_json::Value {
        self.scene.get("enrollments", "it")["status"]["conditions"][0]["reason"].take()
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_renewed_when_three_tenths_of_the_lifetime_are_left() {
    let ca = Ca::new(HOUR);
    ca.play(ca.scene.at_minute(100.0)).await;
    assert_eq!(ca.scene.issued(), [0.0, 42.0, 84.0]);
}

#[tokio::test(start_paused = true)]
async fn whatever_the_ca_says_there_are_several_more_tries_before_the_expiry() {
    for fault in [
        Error::refusal("Refused", "404"),
        Error::refusal("BadReply", "a web page"),
        Error::passing("Unavailable", "503"),
        Error::passing("Pending", "202").retried(Retry::After(HOUR)),
    ] {
        let ca = Ca::new(HOUR / 6);
        ca.play(async {
            ca.scene.at_minute(1.0).await;
            ca.fault.lock().0 = Some(fault.clone());
            ca.scene.at_minute(8.2).await;
            assert!(ca.reason() == fault.reason() && ca.fault.lock().1.len() >= 4, "{fault}: {:?}", ca.fault.lock());
            ca.fault.lock().0 = None;
            ca.scene.at_minute(10.0).await;
        })
        .await;
        assert_eq!((ca.scene.issued().len(), ca.reason()), (2, json!("Enrolled")), "{fault}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_the_first_release_stored_stops_no_renewal() {
    let ca = Ca::new(HOUR);
    ca.play(async {
        ca.scene.at_minute(1.0).await;
        let mut secret = ca.scene.get("secrets", "out");
        let annotation = &mut secret["metadata"]["annotations"]["kube-approver.io/record"];
        let mut record: serde_json::Value = annotation.as_str().unwrap().parse().unwrap();
        let attempt = crate::certificate::sha256(r#"["uid",null,null]"#);
        record["refusal"] = json!({"attempt": attempt, "reason": "Refused", "message": "404"});
        *annotation = record.to_string().into();
        ca.scene.put("secrets", secret);
        ca.scene.at_minute(50.0).await;
    })
    .await;
    assert_eq!(ca.scene.issued(), [0.0, 42.0]);
}

#[tokio::test(start_paused = true)]
async fn what_the_token_bought_is_not_written_without_the_lead_and_not_lost() {
    let ca = Ca { delay: Duration::from_secs(25), ..Ca::new(HOUR) };
    ca.play(async {
        ca.scene.at_minute(0.1).await;
        ca.scene.api.fail(ANY, "leases", Fault::Status(500));
        ca.scene.state().writes.clear();
        ca.scene.at_minute(2.0).await;
        assert_eq!((ca.scene.issued().len(), &ca.scene.state().writes[..]), (1, &[][..]));
        ca.scene.api.recover();
        ca.scene.at_minute(4.0).await;
    })
    .await;
    assert_eq!((ca.scene.issued().len(), ca.reason()), (1, json!("Enrolled")));
}
