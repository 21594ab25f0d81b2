//! Bounds what connections can hold: how many are open, and for how long a client may leave a reply unread.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum_server::accept::Accept;
use prometheus_client::metrics::counter::Counter;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, Sleep, sleep},
};

use crate::wire::{Code, Problem};

/// Connections that are being told that there are too many. Any more are closed without a word.
const MOST_TURNED_AWAY: usize = 64;
/// Closing a socket with unread data resets it, and a client that is still sending would never see its 413. So what
/// it sends is discarded until it pauses for this long, or at most for the next.
const LINGER_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_LINGER: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Doorman {
    admitted: Arc<Semaphore>,
    /// Empty under TLS, where a refusal would cost a handshake.
    turned_away: Arc<Semaphore>,
    patience: Duration,
    refusals: Counter,
}

pub(super) struct Connection {
    stream: TcpStream,
    patience: Duration,
    /// Runs while the client takes nothing of a reply, or sends nothing to a connection that is closing.
    silence: Option<Pin<Box<Sleep>>>,
    closing_since: Option<Instant>,
    _place: OwnedSemaphorePermit,
}

impl Doorman {
    pub fn new(connections: usize, patience: Duration, is_tls: bool, refusals: Counter) -> Self {
        let turned_away = Arc::new(Semaphore::new(if is_tls { 0 } else { MOST_TURNED_AWAY }));
        Self { admitted: Arc::new(Semaphore::new(connections)), turned_away, patience, refusals }
    }

    async fn admit(self, stream: TcpStream) -> io::Result<Connection> {
        stream.set_nodelay(true)?;
        let patience = self.patience;
        let seat = |_place| Connection { stream, patience, silence: None, closing_since: None, _place };
        if let Ok(place) = self.admitted.try_acquire_owned() {
            return Ok(seat(place));
        }
        self.refusals.inc();
        if let Ok(place) = self.turned_away.try_acquire_owned() {
            let mut connection = seat(place);
            connection.write_all(refusal()?.as_bytes()).await?;
            connection.shutdown().await?;
        }
        Err(io::ErrorKind::ConnectionRefused.into())
    }
}

fn refusal() -> io::Result<String> {
    let body =
        serde_json::to_string(&Problem::new(Code::Overloaded, "too many connections are open; try again shortly"))?;
    Ok(format!(
        "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/problem+json\r\nretry-after: 1\r\n\
         connection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    ))
}

impl<S: Send + 'static> Accept<TcpStream, S> for Doorman {
    type Stream = Connection;
    type Service = S;
    type Future = Pin<Box<dyn Future<Output = io::Result<(Connection, S)>> + Send>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let admitting = self.clone().admit(stream);
        Box::pin(async { Ok((admitting.await?, service)) })
    }
}

impl Connection {
    /// Fails an operation that has made no progress for `limit`.
    fn within<T>(&mut self, limit: Duration, context: &mut Context, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if poll.is_ready() {
            self.silence = None;
            return poll;
        }
        let silence = self.silence.get_or_insert_with(|| Box::pin(sleep(limit)));
        silence.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let (written, patience) = (Pin::new(&mut self.stream).poll_write_vectored(context, parts), self.patience);
        self.within(patience, context, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        if self.closing_since.is_none() {
            ready!(Pin::new(&mut self.stream).poll_shutdown(context))?;
        }
        let since = *self.closing_since.get_or_insert_with(Instant::now);
        let mut discarded = [0; 16 * 1024];
        while since.elapsed() < LONGEST_LINGER {
            let mut buffer = ReadBuf::new(&mut discarded);
            let read = Pin::new(&mut self.stream).poll_read(context, &mut buffer);
            if ready!(self.within(LINGER_PAUSE, context, read)).is_err() || buffer.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
