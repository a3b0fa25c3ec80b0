//! Which Machine a token is, which names it may take, and whether it is admitted.

use approver_core::Answer;
use approver_core::Purpose;
use approver_core::identity::Origin;
use approver_core::source::{Fate, Source};
use approver_core::testing::verifier_fn;

use super::*;

#[tokio::test]
async fn a_token_is_a_machines_own_only_if_nothing_else_has_it() {
    const DISCOVERY: &str = "/spec/joinConfiguration/discovery";
    let (own, unproven) = (json!(token("a")), "RequesterNotProven");
    for (at, path, key, value, expected) in [
        (0, "/spec", "version", json!("v1"), "AutoApproved"),
        (0, "/metadata", "namespace", Value::Null, "AutoApproved"),
        (1, "/metadata", "namespace", Value::Null, "AutoApproved"),
        (1, DISCOVERY, "tlsBootstrapToken", own.clone(), "AutoApproved"),
        (1, DISCOVERY, "tlsBootstrapToken", json!("z.z"), "AutoApproved"),
        (1, DISCOVERY, "tlsBootstrapToken", json!(token("z")), unproven),
        (1, "/spec", "initConfiguration", json!({"bootstrapTokens": [{"token": own}]}), unproven),
        (1, "/metadata", "namespace", json!("elsewhere"), unproven),
        (3, DISCOVERY, "tlsBootstrapToken", own.clone(), unproven),
        (3, DISCOVERY, "bootstrapToken", json!({"token": "aaaaaa.anothersecret000"}), unproven),
        (3, "/spec", "initConfiguration", json!({"bootstrapTokens": [{"token": own}]}), unproven),
        (2, "/spec/bootstrap/configRef", "name", json!("a"), unproven),
        (0, "/spec/bootstrap/configRef", "kind", json!("TalosConfig"), unproven),
        (0, "/metadata/labels", POOL, json!("other"), unproven),
        (0, "/metadata", "deletionTimestamp", json!("2026-01-01T00:00:00Z"), "InstanceNotActive"),
        (0, "/metadata", "namespace", json!("elsewhere"), "InstanceNotFound"),
        (0, "/spec", "clusterName", json!("test"), "InstanceNotFound"),
    ] {
        let mut objects = two_machines(GUEST);
        objects[at].pointer_mut(path).unwrap()[key] = value;
        assert_eq!(reason(&objects, bootstrap("a", "a")).await, expected, "{at} {path} {key}");
    }
}

#[tokio::test]
async fn nothing_is_denied_or_gone_while_it_or_its_cluster_is_paused() {
    let pause = json!({"cluster.x-k8s.io/paused": ""});
    for (at, path, key, value, verdict, fate) in [
        (0, "/spec", "version", json!("v1"), "deny", Fate::Gone),
        (0, "/metadata", "annotations", pause.clone(), "hold", Fate::Gone),
        (2, "/metadata", "annotations", pause.clone(), "hold", Fate::Gone),
        (2, "/metadata", "deletionTimestamp", json!("2026-01-01T00:00:00Z"), "hold", Fate::Gone),
        (4, "/metadata", "annotations", pause.clone(), "hold", Fate::Unknown),
        (4, "/spec", "paused", json!(true), "hold", Fate::Unknown),
    ] {
        let mut objects = two_machines(TRUSTED);
        objects[at].pointer_mut(path).unwrap()[key] = value;
        for (id, fate) in [("fleet.absent", fate), ("fleet.a", Fate::Alive), ("i-0123456789abcdef0", Fate::Unknown)] {
            assert_eq!(source(&objects, policy()).fate(id, &Origin::default()).await, Ok(fate));
        }
        for csr in [Csr::serving("a", ["10.0.0.2"]), bootstrap("a", "b")] {
            assert_eq!(decide(&objects, policy(), csr).await.verdict.as_str(), verdict, "{at} {path} {key}");
        }
    }
}

#[tokio::test]
async fn only_the_pause_of_its_own_cluster_makes_a_missing_machine_a_failure() {
    for (name, namespace, expected) in
        [("prod", "fleet", "Unavailable"), ("test", "fleet", "InstanceNotFound"), ("prod", "other", "InstanceNotFound")]
    {
        let paused =
            json!({"kind": "Cluster", "metadata": {"name": name, "namespace": namespace}, "spec": {"paused": true}});
        let decision = decide(&[paused], policy(), Csr::renewal("a")).await;
        assert_eq!(decision.reason.code(), expected);
        assert_eq!(decision.message.contains("the Cluster prod is paused"), expected == "Unavailable");
    }
}

#[tokio::test]
async fn every_field_of_an_entry_must_hold_and_the_first_that_matches_is_named() {
    let labels = json!({DEPLOYMENT: "md-0", POOL: "spot", "tier": "edge"});
    let all = json!({"machineDeployment": "md-0", "machinePool": "spot", "controlPlane": false, "machineLabels": {"tier": "edge"}});
    for (key, value, expected) in [
        ("tier", "edge", "AutoApproved"),
        ("tier", "core", "InstanceNotAllowed"),
        (DEPLOYMENT, "md-1", "InstanceNotAllowed"),
        (POOL, "other", "InstanceNotAllowed"),
        ("cluster.x-k8s.io/control-plane", "", "InstanceNotAllowed"),
    ] {
        let mut objects = two_machines(TRUSTED);
        objects[0]["metadata"]["labels"] = labels.clone();
        objects[0]["metadata"]["labels"][key] = json!(value);
        let policy = policy_with(json!({"allow": [{"machinePool": "none"}, all]}));
        let decision = decide(&objects, policy, Csr::renewal("a")).await;
        assert_eq!((decision.reason.code(), decision.instance.as_deref()), (expected, Some("fleet.a")), "{key}");
        let group =
            if value.is_empty() { "control-plane" } else { objects[0]["metadata"]["labels"][POOL].as_str().unwrap() };
        assert_eq!(decision.group.as_deref(), Some(group));
    }
}

#[tokio::test]
async fn another_token_is_good_only_under_an_entry_that_matches_and_takes_shared_ones() {
    for (deployment, csr, expected) in [
        ("md-0", bootstrap("z", "a"), "AutoApproved"),
        ("md-1", bootstrap("z", "a"), "RequesterNotProven"),
        ("md-0", bootstrap("b", "a"), "RequesterMismatch"),
        ("md-0", Csr::bootstrap("a").by("someone", ["system:bootstrappers"]), "RequesterNotProven"),
    ] {
        let allow = json!([{"machineDeployment": "md-0"}, {"machineDeployment": deployment, "allowSharedToken": true}]);
        let decision = decide(&two_machines(TRUSTED), policy_with(json!({"allow": allow})), csr).await;
        assert_eq!(decision.reason.code(), expected, "{}", decision.message);
    }
}

#[tokio::test]
async fn a_dns_address_is_a_node_name_only_on_a_trusted_word() {
    for (kind, is_trusted) in [(TRUSTED, true), ("Metal3Machine", true), (GUEST, false)] {
        let objects = [machine("a", kind, &["Host.Example.", "odd.under_score!"]), config("a")];
        for (name, is_its_own) in [
            ("a", true),
            ("a-infra", true),
            ("bm-a", true),
            ("host.example", is_trusted),
            ("host", is_trusted),
            ("odd", false),
        ] {
            let policy = policy_with(json!({"nodeNames": ["bm-{machine}"], "trustedKinds": ["Metal3Machine"]}));
            let expected = if is_its_own { "AutoApproved" } else { "InstanceNotFound" };
            assert_eq!(decide(&objects, policy, bootstrap("a", name)).await.reason.code(), expected, "{kind} {name}");
        }
    }
}

#[tokio::test]
async fn a_name_or_a_provider_id_that_two_machines_have_names_neither() {
    let mut objects = two_machines(TRUSTED);
    let named = |objects: &[Value]| source(objects, policy()).machine_with_provider_id("cloud://A");
    assert_eq!(named(&objects).as_deref(), Some("fleet.a"));
    objects[2]["spec"]["providerID"] = objects[0]["spec"]["providerID"].clone();
    objects[2]["spec"]["infrastructureRef"]["name"] = json!("a");
    let decision = decide(&objects, policy(), Csr::renewal("a")).await;
    assert_eq!((named(&objects), decision.reason.code()), (None, "InstanceAmbiguous"));
    assert!(decision.message.ends_with("this ends when it is gone"), "{}", decision.message);
}

#[tokio::test]
async fn it_owns_the_label_keys_of_every_entry_and_has_no_proof_that_a_reader_could_copy() {
    let key = "node-restriction.kubernetes.io/pool";
    let source = source(&[], policy_with(json!({"allow": [{"controlPlane": true, "nodeLabels": {key: "a"}}]})));
    assert_eq!(source.node_label_keys(), [key.to_owned()].into());
    let asks = verifier_fn(move |request| Ok(Answer::proven(format!("{:?}", source.replayable_proof(request)))));
    assert_eq!(Approver::new(asks).judge(&bootstrap("a", "a").build(), Purpose::Forecast).await.message, "None");
}

#[tokio::test]
async fn a_token_that_a_template_presets_is_shared_although_only_one_machine_has_it() {
    for (preset, expected) in [("a", "RequesterNotProven"), ("z", "AutoApproved")] {
        let spec = config(preset)["spec"].take();
        for (kind, spec) in [
            ("KubeadmConfigTemplate", json!({"template": {"spec": spec}})),
            ("KubeadmControlPlane", json!({"kubeadmConfigSpec": spec})),
        ] {
            let mut objects = two_machines(TRUSTED);
            objects.push(json!({"kind": kind, "metadata": {"name": "md-0", "namespace": "fleet"}, "spec": spec}));
            assert_eq!(reason(&objects, bootstrap("a", "a")).await, expected, "{kind}");
        }
    }
}

#[tokio::test]
async fn a_group_is_matched_by_a_pattern_over_its_whole_name() {
    for (key, label) in [("machineDeployment", DEPLOYMENT), ("machinePool", POOL)] {
        for (name, expected) in
            [("prod-md-0", "AutoApproved"), ("prod-md", "InstanceNotAllowed"), ("x-prod-md-0", "InstanceNotAllowed")]
        {
            let mut objects = two_machines(TRUSTED);
            objects[0]["metadata"]["labels"] = json!({label: name});
            let policy = policy_with(json!({"allow": [{key: "prod-md-*"}]}));
            assert_eq!(decide(&objects, policy, Csr::renewal("a")).await.reason.code(), expected, "{key} {name}");
        }
    }
}

#[tokio::test]
async fn a_form_of_a_name_may_have_the_clusters() {
    for (name, expected) in [("bm-prod-a", "AutoApproved"), ("bm-test-a", "InstanceNotFound")] {
        let policy = policy_with(json!({"nodeNames": ["bm-{cluster}-{machine}"]}));
        assert_eq!(decide(&two_machines(GUEST), policy, bootstrap("a", name)).await.reason.code(), expected);
    }
}

#[tokio::test]
async fn a_name_with_dashes_for_its_dots_is_a_machines_unless_another_is_called_so() {
    let mut objects = two_machines(GUEST);
    objects[0]["metadata"]["name"] = json!("prod-v1.31-a");
    assert_eq!(reason(&objects, bootstrap("a", "prod-v1-31-a")).await, "AutoApproved");
    assert_eq!(reason(&objects, Csr::serving("prod-v1-31-a", ["prod-v1-31-a", "10.0.0.1"])).await, "AutoApproved");
    assert_eq!(reason(&objects, bootstrap("b", "prod-v1-31-a")).await, "InstanceNotFound");

    objects[2]["metadata"]["name"] = json!("prod-v1-31-a");
    for (csr, expected) in [
        (bootstrap("a", "prod-v1-31-a"), "RequesterMismatch"),
        (Csr::serving("prod-v1.31-a", ["prod-v1-31-a"]), "SanNotOwned"),
        (bootstrap("b", "prod-v1-31-a"), "AutoApproved"),
        (Csr::renewal("prod-v1-31-a"), "AutoApproved"),
    ] {
        assert_eq!(reason(&objects, csr).await, expected);
    }
}

#[tokio::test]
async fn the_survey_tells_of_a_config_that_has_a_file_in_place_of_a_token() {
    let file = json!({"kubeConfigPath": "/etc/kubernetes/discovery.conf"});
    for (discovery, shares, expected) in [
        (json!({"file": file}), false, true),
        (json!({"file": file}), true, false),
        (json!({"file": file, "tlsBootstrapToken": token("a")}), false, false),
        (json!({}), false, false),
    ] {
        let mut objects = two_machines(GUEST);
        objects[1]["spec"]["joinConfiguration"]["discovery"] = discovery;
        let policy = policy_with(json!({"allow": [{"machineDeployment": "md-0", "allowSharedToken": shares}]}));
        assert_eq!(source(&objects, policy).survey().await.unwrap().machines[0].joins_by_a_file, expected);
    }
}
