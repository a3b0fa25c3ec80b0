//! Child processes that cannot outlive us, and the waiting that goes with them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

/// Generous, as it only bounds a test that is failing anyway.
const PATIENCE: Duration = Duration::from_secs(120);

/// Linux's `USER_HZ`.
const TICKS_IN_A_SECOND: f64 = 100.0;

/// Polls until `probe` gives something.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(20));
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for: {what}");
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

/// A free loopback port, below the range from which the kernel could give it to someone else.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..12_000)));
    let mut ports = std::iter::repeat_with(|| 20_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 12_000) as u16);
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Cleans up if this process dies without its destructors, as on Ctrl-C or SIGKILL: a shell that
/// waits for the end of a pipe that only we hold.
struct Undertaker(Child);

impl Undertaker {
    fn new(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read _; {script}"), "undertaker"]).arg(argument);
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn().unwrap())
    }
}

impl Drop for Undertaker {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// A temporary folder.
pub struct Scratch {
    folder: TempDir,
    _undertaker: Undertaker,
}

impl Default for Scratch {
    fn default() -> Self {
        let folder = TempDir::with_prefix("lab-").unwrap();
        Self { _undertaker: Undertaker::new(r#"sleep 1; rm -rf "$1""#, folder.path()), folder }
    }
}

impl Scratch {
    /// A path inside it, as text for a command line.
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    /// Writes a file and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }
}

/// What a process left when it ended.
#[derive(Debug)]
pub struct Output {
    /// Its exit code, unless a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Asserts the exit code, and that one of the two streams has `text`.
    #[track_caller]
    pub fn expect(&self, code: i32, text: &str) -> &Self {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(
            self.code == Some(code) && said,
            "wanted {code} and {text:?}, got {:?}:\n{}{}",
            self.code,
            self.stdout,
            self.stderr
        );
        self
    }
}

/// A running program. Dropping it kills it and its children.
pub struct Process {
    program: PathBuf,
    child: Child,
    /// `None` once the child is reaped, when its id may become someone else's.
    undertaker: Option<Undertaker>,
    logs: Scratch,
}

impl Process {
    /// Starts `command` with no input, and its output in files.
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with(command, None)
    }

    /// The same, with its standard error going to `stderr` if that is given.
    pub fn spawn_with(command: &mut Command, stderr: Option<Stdio>) -> Self {
        let (program, logs) = (PathBuf::from(command.get_program()), Scratch::default());
        let log = |name| File::create(logs.path(name)).unwrap();
        let stderr = stderr.unwrap_or(log("err").into());
        let child = command.stdin(Stdio::null()).stdout(log("out")).stderr(stderr).process_group(0).spawn();
        let child = child.unwrap_or_else(|error| panic!("could not start {}: {error}", program.display()));
        let undertaker = Some(Undertaker::new(r#"kill -KILL "-$1""#, child.id().to_string()));
        Self { program, child, undertaker, logs }
    }

    /// Runs `command` to its end.
    pub async fn run(command: &mut Command) -> Output {
        Self::spawn(command).finish().await
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        self.read("err")
    }

    /// Waits until its standard error has `text`.
    pub async fn says(&self, text: &str) {
        eventually(text, async || self.stderr().contains(text).then_some(())).await;
    }

    /// Whether it has not ended.
    pub fn is_running(&mut self) -> bool {
        if self.child.try_wait().unwrap().is_some() {
            self.undertaker = None;
        }
        self.undertaker.is_some()
    }

    /// Sends it SIGTERM and waits for its end.
    pub async fn terminate(mut self) -> Output {
        assert!(self.is_running(), "it ended by itself");
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        self.finish().await
    }

    /// Waits for its end.
    pub async fn finish(mut self) -> Output {
        eventually("a process to end", async || (!self.is_running()).then_some(())).await;
        Output { code: self.child.wait().unwrap().code(), stdout: self.read("out"), stderr: self.stderr() }
    }

    /// The most memory that it has had resident, in MiB. Linux only.
    pub fn peak_mib(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()).unwrap();
        kib.parse::<f64>().unwrap() / 1024.0
    }

    /// The processor time that it has had, in seconds. Linux only.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_IN_A_SECOND
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path(name)).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.undertaker.is_some() {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
            self.child.wait().ok();
        }
        if std::thread::panicking() {
            let log = self.stderr();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- {}", self.program.display());
            lines[lines.len().saturating_sub(12)..].iter().for_each(|line| eprintln!("{line:.400}"));
        }
    }
}
