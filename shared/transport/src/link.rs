//! One open connection, with what has been read but not decoded and queued but not written.
//!
//! Nothing here waits. Each call does what the socket allows and leaves the host's waker with it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use sextant_protocol::Message;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;

use crate::frame::{self, FrameError, KEEP_ALIVE, MAX_FRAME_BYTES};

const BUFFER_BYTES: usize = 128 << 10;
/// One busy peer may not keep the others from being heard.
const READ_BYTES_PER_TURN: usize = 4 << 20;
const MAX_QUEUED_BYTES: usize = MAX_FRAME_BYTES;
/// Silence is counted in ticks that this process lived through, not in elapsed time, so a stall of
/// its own counts as one tick however long it was.
const MAX_SILENT_TICKS: u32 = 6;
const MAX_MUTE_TICKS: u32 = 2;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Break {
    #[error("the peer closed it")]
    Closed,
    #[error("the peer fell silent")]
    Silent,
    #[error("the peer connected again")]
    Replaced,
    #[error("the layout has another node by its number")]
    Stranger,
    #[error("the peer left {MAX_QUEUED_BYTES} bytes unread")]
    Backlog,
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(crate) struct Link {
    pub name: String,
    stream: Box<dyn Stream>,
    input: Vec<u8>,
    filled: usize,
    output: Vec<u8>,
    written: usize,
    /// TLS keeps bytes of its own after it has taken all of `output`.
    unflushed: bool,
    silent_ticks: u32,
    mute_ticks: u32,
    /// Dropping it tells the dialer to dial again.
    redial: Option<oneshot::Sender<()>>,
}

impl Link {
    pub fn new(name: String, stream: Box<dyn Stream>) -> Link {
        Link {
            name,
            stream,
            input: vec![0; BUFFER_BYTES],
            filled: 0,
            output: Vec::new(),
            written: 0,
            unflushed: false,
            silent_ticks: 0,
            mute_ticks: 0,
            redial: None,
        }
    }

    /// Ends when the link is dropped.
    pub fn watch(&mut self) -> oneshot::Receiver<()> {
        let (redial, dropped) = oneshot::channel();
        self.redial = Some(redial);
        dropped
    }

    /// Delivers the messages that have arrived, and says whether it stopped with more to read.
    pub fn receive(
        &mut self,
        context: &mut Context<'_>,
        mut deliver: impl FnMut(Message),
    ) -> Result<bool, Break> {
        let mut read_bytes = 0;
        while read_bytes < READ_BYTES_PER_TURN {
            if self.filled == self.input.len() {
                self.input.resize(2 * self.filled, 0);
            }
            let mut space = ReadBuf::new(&mut self.input[self.filled..]);
            if Pin::new(&mut self.stream).poll_read(context, &mut space)?.is_pending() {
                return Ok(false);
            }
            let count = space.filled().len();
            if count == 0 {
                return Err(Break::Closed);
            }
            self.silent_ticks = 0;
            self.filled += count;
            read_bytes += count;

            let mut rest = &self.input[..self.filled];
            while let Some(message) = frame::decode(&mut rest)? {
                deliver(message);
            }
            let consumed = self.filled - rest.len();
            if consumed > 0 {
                self.input.copy_within(consumed..self.filled, 0);
                self.filled -= consumed;
            }
        }
        Ok(true)
    }

    pub fn queue(&mut self, message: &Message) -> Result<(), Break> {
        if self.output.len() - self.written > MAX_QUEUED_BYTES {
            return Err(Break::Backlog);
        }
        self.mute_ticks = 0;
        self.unflushed = true;
        Ok(frame::encode(message, &mut self.output)?)
    }

    /// A failed write does not break the link. The reading side meets the same failure, but only
    /// after it has delivered the last words of a peer that stopped.
    pub fn flush(&mut self, context: &mut Context<'_>) {
        if !self.unflushed {
            return;
        }
        if self.poll_write_all(context).is_ready() {
            self.output.clear();
            self.written = 0;
            self.unflushed = false;
        } else if self.written > self.output.len() / 2 {
            self.output.drain(..self.written);
            self.written = 0;
        }
    }

    fn poll_write_all(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.output.len() {
            let unwritten = &self.output[self.written..];
            match std::task::ready!(Pin::new(&mut self.stream).poll_write(context, unwritten))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    pub fn tick(&mut self) -> Result<(), Break> {
        self.silent_ticks += 1;
        self.mute_ticks += 1;
        if self.mute_ticks >= MAX_MUTE_TICKS {
            self.output.extend_from_slice(&KEEP_ALIVE);
            self.unflushed = true;
            self.mute_ticks = 0;
        }
        if self.filled == 0 && self.input.len() > BUFFER_BYTES {
            self.input = vec![0; BUFFER_BYTES];
        }
        if self.output.len() < BUFFER_BYTES {
            self.output.shrink_to(8 * BUFFER_BYTES);
        }
        if self.silent_ticks > MAX_SILENT_TICKS { Err(Break::Silent) } else { Ok(()) }
    }

    /// Writes what is queued and waits for the peer to close. Closing a socket that has unread
    /// bytes would reset it, and lose what the kernel had not yet sent.
    pub async fn close(mut self) -> io::Result<()> {
        std::future::poll_fn(|context| self.poll_write_all(context)).await?;
        tokio::io::AsyncWriteExt::shutdown(&mut self.stream).await?;
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await.map(drop)
    }
}
