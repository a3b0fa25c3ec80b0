//! Finds and reads kubeconfigs, as kubectl does.

use std::env;
use std::fmt::Display;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use anyhow::Result;
use approver_core::NodeName;
use approver_core::text::{causes, quote};
use http::HeaderValue;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::bad_input;
use crate::input::Input;

/// kube panics where the server's URL and a call's path add up to more than a URL can hold.
const MAX_SERVER_BYTES: usize = 2048;

/// The settings in one file.
pub async fn at(path: &Path, context: Option<String>) -> Result<Config> {
    choose(read(path)?, path.display(), context).await
}

/// Those in the files of `KUBECONFIG` that exist, or else in `~/.kube/config`, or else the pod's own. A file that is
/// there and cannot be used is an error, and never leads on to another cluster.
pub async fn usual(context: Option<String>) -> Result<Config> {
    let paths: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    let names = Vec::from_iter(paths.iter().map(|path| path.display().to_string())).join(", ");
    let mut merged = None;
    for path in paths.iter().filter(|path| path.try_exists().unwrap_or(true)) {
        let (file, before): (_, Kubeconfig) = (read(path)?, merged.unwrap_or_default());
        merged = Some(before.merge(file).map_err(|error| unusable(path.display(), &error))?);
    }
    match (merged, context) {
        (Some(merged), context) => choose(merged, names, context).await,
        (None, Some(_)) => Err(bad_input(format!("--context needs a kubeconfig, and there is none at {names}"))),
        (None, None) => Config::incluster().map_err(|error| {
            let causes = format!("there is no file at {names}, and this is no pod: {}", causes(&error));
            bad_input(format!("found no cluster: give --kubeconfig or set KUBECONFIG ({causes})"))
        }),
    }
}

async fn choose(file: Kubeconfig, name: impl Display, context: Option<String>) -> Result<Config> {
    let options = KubeConfigOptions { context, ..Default::default() };
    Config::from_custom_kubeconfig(file, &options).await.map_err(|error| unusable(name, &error))
}

/// One file, whose own paths are taken from its folder.
pub(crate) fn read(path: &Path) -> Result<Kubeconfig> {
    let mut file = Kubeconfig::from_yaml(&Input::read(path)?.text).map_err(|error| unusable(path.display(), &error))?;
    let authorities = file.clusters.iter_mut().flat_map(|it| &mut it.cluster).map(|it| &mut it.certificate_authority);
    let of_users = file.auth_infos.iter_mut().flat_map(|it| &mut it.auth_info).flat_map(|user| {
        let command = user.exec.as_mut().map(|exec| &mut exec.command);
        let by_path = command.filter(|command| command.as_ref().is_some_and(|it| it.contains(MAIN_SEPARATOR)));
        [&mut user.client_certificate, &mut user.client_key, &mut user.token_file].into_iter().chain(by_path)
    });
    for own in authorities.chain(of_users).flatten().filter(|own| !own.is_empty()) {
        *own = path.parent().unwrap_or(Path::new("")).join(&*own).display().to_string();
    }
    Ok(file)
}

/// What kube would panic on, or fail on at every call.
pub(crate) fn check(config: &Config) -> Result<(), String> {
    let server = &config.cluster_url;
    if !matches!(server.scheme_str(), Some("https" | "http")) || server.host().is_none_or(str::is_empty) {
        return Err("its server must be a URL that starts with https://".to_owned());
    }
    if server.to_string().len() > MAX_SERVER_BYTES {
        return Err(format!("its server is over {MAX_SERVER_BYTES} bytes long"));
    }
    if !config.default_namespace.is_empty() && config.default_namespace.trim().parse::<NodeName>().is_err() {
        return Err(format!("its namespace {} is not valid", quote(&config.default_namespace)));
    }
    let file = config.auth_info.token_file.as_ref().filter(|_| config.auth_info.token.is_none());
    match file.filter(|file| Input::read(Path::new(file)).is_ok_and(|it| HeaderValue::from_str(&it.text).is_err())) {
        Some(file) => Err(format!("its tokenFile {} has a line break; save it without a final one", quote(file))),
        None => Ok(()),
    }
}

/// The parser's later lines quote the file, which holds credentials.
pub(crate) fn unusable(name: impl Display, error: &KubeconfigError) -> anyhow::Error {
    bad_input(format!("{name}: {}", error.to_string().lines().next().unwrap_or_default()))
}
