//! Logs, on stderr. A reader that stops reading costs lines, and stops nothing else.

use std::io::{IsTerminal, stderr};
use std::sync::mpsc;
use std::time::Duration;

use clap::ValueEnum;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

/// Several seconds of the fastest backlog.
const BUFFERED_LINES: usize = 4096;
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

/// Dropping it writes the lines that are left.
static WRITER: Mutex<Option<WorkerGuard>> = Mutex::new(None);

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub(crate) struct LogArgs {
    /// How to write each line
    #[arg(long, value_enum, default_value = "text")]
    log_format: Format,

    /// The least severe lines to write: error, warn, info or debug
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl LogArgs {
    pub(crate) fn install(&self, registry: &mut Registry) {
        let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES).finish(stderr());
        *WRITER.lock() = Some(guard);
        registry.register_collector(Box::new(DroppedLines(writer.error_counter())));

        let lines = fmt::layer().with_writer(writer).with_target(false);
        let lines = match self.log_format {
            Format::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(ours(self.log_level)).init();
    }
}

/// For a command that has no log: warnings go between its lines of progress.
pub(crate) fn warnings_only() {
    let lines = fmt::layer().with_writer(stderr).with_target(false).without_time().with_ansi(false);
    tracing_subscriber::registry().with(lines).with(ours(LevelFilter::WARN)).init();
}

/// Only our own crates: others log whole objects and URLs, which can hold proofs and tokens.
fn ours(level: LevelFilter) -> Targets {
    Targets::new().with_targets(["kube_approver", "approver_"].map(|name| (name, level)))
}

#[derive(Debug)]
struct DroppedLines(ErrorCounter);

impl Collector for DroppedLines {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        let (name, help) = ("kube_approver_log_lines_dropped", "Log lines lost because stderr was not being read.");
        let encoder = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        ConstCounter::new(self.0.dropped_lines() as u64).encode(encoder)
    }
}

/// Gives the last lines a moment to be written.
pub(crate) fn flush() {
    let Some(guard) = WRITER.lock().take() else { return };
    // On a thread of its own, as the guard prints when it cannot flush, perhaps to the same pipe.
    let (done, flushed) = mpsc::channel::<()>();
    std::thread::spawn(move || drop((guard, done)));
    _ = flushed.recv_timeout(FLUSH_DEADLINE);
}

/// The last words of a command, in the log's format if it has a log.
pub(crate) fn fatal(message: &str) {
    if WRITER.lock().is_some() && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{message}");
    } else {
        eprintln!("error: {message}");
    }
}
