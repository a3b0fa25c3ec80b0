//! When a `UserCredential` is renewed.

use std::time::Duration;

use fakes::api_server::{ANY, Fault};
use serde_json::json;

use super::{Endpoint, Issuer, UserLimits};
use crate::scene::Scene;

const HOUR: Duration = Duration::from_hours(1);

async fn play(scene: &Scene, script: impl Future<Output = ()>) {
    let limits = json!({"namespace": "access", "server": "https://api.example", "allowedUsers": ["*"], "maxTtl": "1h"});
    let limits: UserLimits = serde_json::from_value(limits).unwrap();
    let endpoint = Endpoint::new(&kube::Config::new(limits.server.parse().unwrap()), None).unwrap();
    scene.play(Issuer::new(limits, endpoint), json!({"user": "ana", "secretName": "out"}), script).await;
}

#[tokio::test(start_paused = true)]
async fn it_is_renewed_two_thirds_of_the_way_through_the_lifetime_that_it_got() {
    let scene = Scene::new(HOUR);
    play(&scene, async {
        scene.at_minute(50.0).await;
        scene.state().lifetime = HOUR / 4;
        scene.at_minute(105.0).await;
    })
    .await;
    assert_eq!(scene.issued(), [0.0, 40.0, 80.0, 90.0, 100.0]);
}

#[tokio::test(start_paused = true)]
async fn a_turn_writes_nothing_once_its_term_has_ended() {
    let scene = Scene::new(HOUR);
    play(&scene, async {
        // The term ends at about 40:04, while the renewal's first call is under way.
        scene.at_minute(39.9).await;
        scene.api.fail(ANY, "secrets", Fault::Slow(Duration::from_secs(9)));
        scene.api.fail(ANY, "leases", Fault::Status(500));
        scene.state().writes.clear();
        scene.at_minute(45.0).await;
        assert_eq!(scene.state().writes, []);
        scene.api.recover();
        scene.at_minute(48.0).await;
    })
    .await;
    assert_eq!(scene.issued(), [0.0, 45.0]);
}
