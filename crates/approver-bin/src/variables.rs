//! Every flag's variable.

use std::collections::{HashMap, HashSet};

use approver_core::text::quote;
use approver_ops::expansion::PREFIX;
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Command};

/// The heading of flags that are another program's, and have no variable.
pub(crate) const BORROWED: &str = "Borrowed";

/// Done here for all flags, so that a new one cannot lack its variable.
pub(crate) fn from_environment(command: Command) -> Command {
    each_flag(command, &|flag, variable| flag.env(variable).hide_env(true))
}

/// The same with another process's variables, and none of our own.
pub(crate) fn from_map(command: Command, variables: &HashMap<String, String>) -> Command {
    each_flag(command, &|flag, variable| match variables.get(&variable) {
        Some(value) => flag.default_value(value.clone()),
        None => flag,
    })
}

fn each_flag(command: Command, change: &impl Fn(Arg, String) -> Arg) -> Command {
    let change_flag = |arg: Arg| match (name_for(&arg), arg.get_action()) {
        (None, _) => arg,
        (Some(variable), ArgAction::SetTrue) => change(arg.value_parser(BoolishValueParser::new()), variable),
        (Some(variable), _) => change(arg, variable),
    };
    command.mut_args(change_flag).mut_subcommands(|subcommand| each_flag(subcommand, change))
}

fn name_for(arg: &Arg) -> Option<String> {
    let name = arg.get_long().filter(|_| arg.get_help_heading() != Some(BORROWED))?;
    Some(format!("{PREFIX}{}", name.to_uppercase().replace('-', "_")))
}

fn names_in(command: &Command) -> HashSet<String> {
    command.get_arguments().filter_map(name_for).chain(command.get_subcommands().flat_map(names_in)).collect()
}

/// A warning for each of `names` that looks like ours and that no flag reads.
pub(crate) fn unknown(command: &Command, names: impl IntoIterator<Item = String>) -> Vec<String> {
    let known = names_in(command);
    let warn = |name: String| {
        let meant = known.iter().find(|known| known.replace('_', "") == name.replace('_', ""));
        let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
        format!("the variable {} is unknown, and has no effect{hint}", quote(&name))
    };
    names.into_iter().filter(|name| name.starts_with(PREFIX) && !known.contains(name)).map(warn).collect()
}
