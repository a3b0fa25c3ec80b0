//! A loopback TCP proxy that can stop passing bytes, as a partition does.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Forwards one loopback port to another.
pub struct Proxy {
    /// The port to connect to.
    pub port: u16,
    cut: watch::Sender<bool>,
    silenced: watch::Sender<()>,
    pumps: Arc<Mutex<JoinSet<()>>>,
    _task: JoinSet<()>,
}

impl Proxy {
    /// Starts forwarding to `target`.
    pub async fn to(target: u16) -> Self {
        Self::with_delay(target, Duration::ZERO).await
    }

    /// The same, with this delay in each direction.
    pub async fn with_delay(target: u16, delay: Duration) -> Self {
        let (listener, cut) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::Sender::new(false));
        let (port, is_cut) = (listener.local_addr().unwrap().port(), cut.subscribe());
        let pumps = Arc::new(Mutex::new(JoinSet::new()));
        let silenced = watch::Sender::new(());
        let (shared, silence) = (pumps.clone(), silenced.clone());
        let accept = async move {
            while let Ok((near, _)) = listener.accept().await {
                let Ok(far) = TcpStream::connect(("127.0.0.1", target)).await else { continue };
                let ((near_in, near_out), (far_in, far_out)) = (near.into_split(), far.into_split());
                let mut pumps = shared.lock().unwrap();
                pumps.spawn(pump(near_in, far_out, delay, is_cut.clone(), silence.subscribe()));
                pumps.spawn(pump(far_in, near_out, delay, is_cut.clone(), silence.subscribe()));
            }
        };
        Self { port, cut, silenced, pumps, _task: background(accept) }
    }

    /// Closes every connection that is open now.
    pub fn end_connections(&self) {
        self.pumps.lock().unwrap().abort_all();
    }

    /// Makes the connections that are open now pass nothing, for good. New ones work.
    pub fn silence_connections(&self) {
        self.silenced.send_replace(());
    }

    /// While cut, connections stay open and nothing passes.
    pub fn cut(&self, cut: bool) {
        self.cut.send_replace(cut);
    }
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    delay: Duration,
    mut cut: watch::Receiver<bool>,
    silenced: watch::Receiver<()>,
) {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let read = from.read(&mut buffer).await.unwrap_or(0);
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        if silenced.has_changed().unwrap_or_default() {
            std::future::pending::<()>().await;
        }
        if cut.wait_for(|cut| !cut).await.is_err() || read == 0 || to.write_all(&buffer[..read]).await.is_err() {
            return;
        }
    }
}

/// A task that ends when the returned value is dropped.
pub(crate) fn background(task: impl Future<Output = ()> + Send + 'static) -> JoinSet<()> {
    JoinSet::from_iter([task])
}
