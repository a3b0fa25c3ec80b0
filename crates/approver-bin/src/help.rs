//! How the help is laid out. `-h` fits a screen, and `--help` has everything.

use clap::{Arg, Command};

const JOBS: [(&str, &[&str]); 5] = [
    ("Gate a cluster", &["init", "validate", "run", "join"]),
    ("See how it stands", &["doctor", "check", "identities"]),
    ("Step in", &["approve", "adopt", "revoke", "lift"]),
    ("Opt-in extras", &["user", "trust", "pki", "crds"]),
    ("Your shell", &["completions"]),
];

/// The headings of settings, and the flags among them that people type.
const SETTINGS: [&str; 3] = ["Policy", "Service", "Logs"];
const TYPED: [&str; 2] = ["config", "cluster"];
/// Other flags that few need, or that are as in kubectl and kubeadm.
const RARE: [&str; 11] = [
    "kubeconfig",
    "context",
    "output",
    "inventory",
    "region",
    "cert-dir",
    "write-kubeconfig",
    "discovery-token",
    "tls-bootstrap-token",
    "discovery-file",
    "bootstrap-kubeconfig",
];

/// clap has no headings for commands, so their list is written here.
pub(crate) fn lay_out(command: Command) -> Command {
    let about = |name: &str| command.find_subcommand(name).and_then(Command::get_about).map(ToString::to_string);
    let in_full = |name: &&str| format!("\n  {name:<13}{}", about(name).unwrap_or_default());
    let short = JOBS.map(|(job, names)| format!("{:<20}{}", format!("{job}:"), names.join(", "))).join("\n");
    let long = JOBS.map(|(job, names)| format!("{job}:{}", String::from_iter(names.iter().map(in_full)))).join("\n\n");
    command
        .help_template("{about}\n\n{usage-heading} {usage}\n\n{before-help}{options}{after-help}")
        .before_help(short)
        .before_long_help(long)
        .mut_subcommands(shorten)
}

fn shorten(command: Command) -> Command {
    let hide = |flag: Arg| {
        let name = flag.get_long().unwrap_or_default();
        let is_a_setting = flag.get_help_heading().is_some_and(|it| SETTINGS.contains(&it)) && !TYPED.contains(&name);
        let is_hidden = is_a_setting || RARE.contains(&name);
        flag.hide_short_help(is_hidden)
    };
    let examples = command.get_after_help().cloned().unwrap_or_default();
    command.after_long_help(examples).after_help(None).mut_args(hide).mut_subcommands(shorten)
}

#[test]
fn every_command_has_one_job_and_a_short_help_that_fits_a_screen() {
    let mut command = crate::cli::definition().term_width(100);
    let mut names = Vec::from_iter(command.get_subcommands().map(|it| it.get_name().to_owned()));
    let mut listed = JOBS.map(|(_, names)| names).concat();
    names.sort();
    listed.sort_unstable();
    assert_eq!(names, listed);

    command.build();
    for mut command in command.get_subcommands().chain([&command]).cloned() {
        let help = command.render_help().to_string();
        assert!(help.lines().count() <= 24 || command.get_name() == "help", "{help}");
    }
}
