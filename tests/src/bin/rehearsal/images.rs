//! A registry on the control-plane node, with the release and Kubernetes' own programs in it.

use std::fs;

use lab::{Process, repository};
use serde_json::{Value, json};

use crate::shell::Admin;

/// containerd.toml names it too.
pub(crate) const REGISTRY: &str = "10.0.0.4:5000";

/// Each image has its programs and the libraries of `sleep`, of which Kubernetes' programs need the loader.
const KUBERNETES: &str = r#"
image() {
  name=$1 && shift && mkdir -p "$name/usr/local/bin"
  for program in "$@"; do cp "$(command -v "$program")" "$name/usr/local/bin"; done
  ldd "$(command -v sleep)" | grep -o '/[^ ]*' | xargs cp --parents --target-directory "$name"
  tar -C "$name" -cf layer.tar . && crane append --oci-empty-base -f layer.tar -t "$registry/$name"
  crane mutate --env PATH=/usr/local/bin --entrypoint sleep,infinity "$registry/$name"
  rm -r "$name" layer.tar
}
image pause sleep
image control-plane kube-apiserver kube-controller-manager kube-scheduler
for name in kube-apiserver kube-controller-manager kube-scheduler; do
  crane copy "$registry/control-plane" "$registry/$name:$(kubeadm version -o short)"
done
"#;

pub(crate) async fn serve(admin: &Admin, binary: &str) -> Process {
    let registry = Process::spawn(admin.bash().args(["-c", &format!("crane registry serve --address {REGISTRY}")]));
    registry.says("serving on port").await;
    let kubernetes = format!("registry={REGISTRY}\n{KUBERNETES}");
    tokio::join!(admin.run(&kubernetes), release(admin, binary));
    registry
}

async fn release(admin: &Admin, binary: &str) {
    let release = format!("{:?} --registry {REGISTRY} --binary {binary:?}", repository("scripts/release"));
    let image = format!("{REGISTRY}/kube-approver:{}", env!("CARGO_PKG_VERSION"));
    admin.run(&format!("{release} --out unpushed")).await;
    admin.attempt(&format!("crane digest {image}")).await.expect(1, "NAME_UNKNOWN");
    admin.run(&format!("{release} --push && cmp unpushed/*.oci.tar dist/*.oci.tar && rm -r unpushed")).await;
    admin.run("(cd dist && sha256sum --check SHA256SUMS) && tar -xf dist/*.tar.gz").await;
    admin.run(&format!("for file in dist/*.yaml; do grep -F {image} $file; done")).await;
    assert_eq!(admin.run("ctr images import dist/*.oci.tar >&2 && ctr images list --quiet").await, image);

    let files = admin.run(&format!("crane export {image} - | tar -tv | grep -v ^d | grep -o '[^ ]*$'")).await;
    let config: Value = serde_json::from_str(&admin.run(&format!("crane config {image}")).await).unwrap();
    assert_eq!(json!({"files": Vec::from_iter(files.lines()), "config": config["config"]}), by_the_dockerfile());
}

/// The image that the Dockerfile's last stage describes.
fn by_the_dockerfile() -> Value {
    let dockerfile = fs::read_to_string(repository("Dockerfile")).unwrap();
    let (mut files, mut config) = (Vec::new(), json!({}));
    for line in dockerfile.split_once("FROM scratch\n").unwrap().1.lines() {
        match line.split_once(' ').unwrap() {
            ("COPY", paths) => files.push(paths.rsplit_once(" /").unwrap().1),
            ("ENV", variable) => config["Env"] = json!([variable]),
            ("USER", user) => config["User"] = json!(user),
            ("ENTRYPOINT", words) => config["Entrypoint"] = words.parse().unwrap(),
            ("CMD", words) => config["Cmd"] = words.parse().unwrap(),
            _ => panic!("scripts/release has nothing like {line}"),
        }
    }
    json!({"files": files, "config": config})
}
