//! The `kube-approver` binary: flags, wiring and output. It makes no decisions.
//!
//! ```text
//! flags, variables, config file ─► policy ─► Approver ─► command ─► stdout, logs, exit code
//! ```

mod cli;
mod commands;
mod connect;
mod exit;
mod help;
mod logging;
mod output;
mod panics;
mod policy;
mod service;
mod variables;

use std::process::ExitCode;

fn main() -> ExitCode {
    let command = cli::parse();
    panics::watch();
    // The work is mostly waiting, and each thread costs an allocator arena.
    match tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build() {
        Ok(runtime) => {
            let code = exit::code(runtime.block_on(async {
                tokio::select! {
                    ended = command.execute() => ended,
                    death = panics::first() => Err(death),
                }
            }));
            // A stuck DNS look-up must not hold up the exit.
            runtime.shutdown_background();
            logging::flush();
            code
        }
        Err(error) => exit::code(Err(error.into())),
    }
}
