//! Cluster API's objects and settings as files.

use approver_cluster_api::{ClusterApi, Policy, Snapshot};
use approver_core::testing::conformance::{self, Specimen};
use lab::machines::{Machine, Provider};
use lab::{Process, Scratch, free_port};
use serde_json::{Value, json};

use crate::cluster_api::config;
use crate::without_aws::slim_binary;

fn policy() -> Policy {
    serde_json::from_value(config()["clusterApi"].clone()).unwrap()
}

fn source(objects: impl IntoIterator<Item = Value>) -> ClusterApi {
    let mut snapshot = Snapshot::default();
    for object in objects {
        match object["kind"].as_str().unwrap() {
            "Machine" => snapshot.machines.push(serde_json::from_value(object).unwrap()),
            "Cluster" => snapshot.clusters.push(serde_json::from_value(object).unwrap()),
            _ => snapshot.kubeadm_configs.push(serde_json::from_value(object).unwrap()),
        }
    }
    ClusterApi::of_snapshot(snapshot, policy())
}

#[tokio::test]
async fn it_passes_the_conformance_suite_on_a_clouds_word_and_on_a_guests() {
    for provider in [Provider::Aws, Provider::Vsphere] {
        let specimens = [0, 1].map(|n| Machine::new(provider, n)).map(|it| Specimen {
            id: format!("fleet.{}", it.name),
            names: vec![format!("host-{}", &it.token[..6])],
            address: it.addresses[0].parse().unwrap(),
            username: format!("system:bootstrap:{}", &it.token[..6]),
            groups: vec!["system:bootstrappers".to_owned()],
        });
        let objects = |it: &Specimen| {
            let machine = Machine::new(provider, it.id.rsplit('-').next().unwrap().parse().unwrap());
            let mut objects = Machine { addresses: vec![it.address.to_string()], ..machine }.objects("v1beta2");
            objects[0]["spec"]["infrastructureRef"]["name"] = json!(it.names[0]);
            objects
        };
        let nowhere = kube::Config::new(format!("http://127.0.0.1:{}", free_port()).parse().unwrap());
        let fake = |listed: Option<&[Specimen]>| {
            let down = || ClusterApi::watch(nowhere.clone().try_into().unwrap(), policy());
            Some(listed.map_or_else(down, |listed| source(listed.iter().flat_map(objects))))
        };
        assert_eq!(conformance::failures(&specimens, fake).await, [""; 0]);
    }
}

#[tokio::test]
async fn check_takes_what_kubectl_prints_and_never_shows_a_secret() {
    let (scratch, machine) = (Scratch::default(), Machine::new(Provider::Vsphere, 0));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": machine.objects("v1beta1")});
    let (yaml, config) = (serde_saphyr::to_string(&list).unwrap(), scratch.write("config.yaml", config().to_string()));
    let csr = scratch.write("csr.json", json!(machine.bootstrap_as(&machine.node).build()).to_string());
    for (inventory, code, text) in [
        (yaml.clone(), 0, "asked with its Machine's token"),
        (machine.objects("v1beta2")[0].to_string(), 1, "has no KubeadmConfig"),
        (yaml.replace("cluster.x-k8s.io/v1beta1", "machine.openshift.io/v1beta1"), 2, "has no Machine"),
        (yaml.replace("clusterName", "cluster"), 2, "missing field `clusterName`"),
        (yaml.replace("token: ", "token: a: "), 2, "t00000.****"),
        (
            yaml.replace("clusterName: prod", &format!("clusterName: prod\n    bootstrap: {}", machine.token)),
            2,
            "t00000.****",
        ),
    ] {
        let inventory = scratch.write("inventory.yaml", inventory);
        let output =
            Process::run(slim_binary().args(["check", "--config", &config, "--inventory", &inventory, &csr])).await;
        assert!(!format!("{:?}", output.expect(code, text)).contains("s3cr3t"), "{output:?}");
    }
}

#[tokio::test]
async fn a_bad_block_exits_2_with_its_line_and_cause() {
    let sound = "cloud: cluster-api\nclusterApi:\n  namespace: fleet\n  cluster: prod\n  nodeNames: ['bm-{machine}']\n  allow:\n    \
                 - controlPlane: true\n    - machineDeployment: md-0\n    - machinePool: spot\n";
    let scratch = Scratch::default();
    let validate =
        async |text: &str| Process::run(slim_binary().args(["validate", &scratch.write("it.yaml", text)])).await;
    validate(sound).await.expect(0, "valid config");
    for (from, to, line, cause) in [
        ("fleet", "a.b", "line 3", "a namespace's name"),
        ("prod", "Prod", "line 4", "is not a Node name"),
        ("bm-{machine}", "bm-{name}", "line 5", "with {machine} or * in it"),
        ("machineDeployment: md-0", "machineDeployment:", "line 8", "needs a value"),
        ("machineDeployment: md-0", "machineDeployment: ''", "line 8", "is empty"),
        ("machineDeployment: md-0", "machineLabels: {}", "line 8", "is empty"),
        ("machineDeployment: md-0", "allowSharedToken: true", "line 8", "needs machineDeployment"),
        ("machineDeployment", "deployment", "line 8", "unknown field"),
        ("  cluster: prod\n", "", "line 3", "needs cluster beside it"),
        ("cloud: cluster-api", "cloud: static", "", "clusterApi has no effect"),
        ("cloud: cluster-api", "cloud: cluster-api\ndomains: [a.example]", "", "domains has no effect"),
    ] {
        validate(&sound.replace(from, to)).await.expect(2, line).expect(2, cause);
    }
    validate("cloud: cluster-api").await.expect(2, "needs the section clusterApi");
}
