//! A container's `$(VARIABLE)` references, as the kubelet expands them.

use std::collections::HashMap;
use std::sync::LazyLock;

use k8s_openapi::api::core::v1::EnvVar;
use regex::{Captures, Regex};

/// What the name of each of our variables starts with.
pub const PREFIX: &str = "KUBE_APPROVER_";
/// What Linux takes for one argument or variable. References to references could otherwise grow without end.
const MAX_BYTES: usize = 128 << 10;

/// A container's flags and variables, as far as its manifest gives their values.
#[derive(Default)]
pub struct Expanded {
    pub flags: Vec<String>,
    pub variables: HashMap<String, String>,
    unknown_flags: Vec<String>,
    unknown_variables: Vec<String>,
}

impl Expanded {
    pub fn new(flags: &[String], env: &[EnvVar]) -> Self {
        let mut it = Self::default();
        for EnvVar { name, value, value_from } in env {
            match it.expand(value.as_deref().unwrap_or_default()).filter(|_| value_from.is_none()) {
                Some(expanded) => it.variables.extend(value.is_some().then(|| (name.clone(), expanded))),
                None => it.unknown_variables.push(name.clone()),
            }
        }
        for flag in flags {
            if let Some(expanded) = it.expand(flag) {
                it.flags.push(expanded);
                continue;
            }
            let name = it.flags.pop_if(|last| last.starts_with('-') && !last.contains('=') && !flag.starts_with('-'));
            it.unknown_flags.push(name.map_or_else(|| flag.clone(), |name| format!("{name} {flag}")));
        }
        it
    }

    /// The flags, and our own variables, that are left out because their values come from elsewhere.
    pub fn unknown(&self) -> impl Iterator<Item = &String> {
        self.unknown_flags.iter().chain(self.unknown_variables.iter().filter(|name| name.starts_with(PREFIX)))
    }

    /// `None` if it refers to a variable whose value is not known.
    fn expand(&self, text: &str) -> Option<String> {
        static REFERENCE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\$\$|\$\(([^)]*)\)").ok());
        let mut room = Some(MAX_BYTES);
        let expanded = REFERENCE.as_ref()?.replace_all(text, |found: &Captures<'_>| {
            let value = found.get(1).map_or(Some("$"), |name| self.variables.get(name.as_str()).map(String::as_str));
            room = room.zip(value).and_then(|(room, value)| room.checked_sub(value.len()));
            room.and(value).unwrap_or_default()
        });
        room.map(|_| expanded.into_owned())
    }
}
