//! Unary gRPC calls over one HTTP/2 connection, which any number of callers share.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;

const TIMEOUT: Duration = Duration::from_secs(10);
const WINDOW_BYTES: u32 = 16 << 20;
/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;

#[derive(Clone)]
pub struct Channel {
    sender: h2::client::SendRequest<Bytes>,
    authority: http::uri::Authority,
}

impl Channel {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let socket = tokio::net::TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let mut options = h2::client::Builder::new();
        options.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        let (sender, connection) = options.handshake(socket).await?;
        tokio::spawn(connection);
        Ok(Self { sender, authority: address.to_string().parse()? })
    }

    pub async fn call(&self, method: &'static str, message: &impl Message) -> Result<Bytes> {
        tokio::time::timeout(TIMEOUT, self.exchange(method, message)).await?
    }

    async fn exchange(&self, method: &'static str, message: &impl Message) -> Result<Bytes> {
        let length = message.encoded_len();
        let mut frame = BytesMut::with_capacity(PREFIX_BYTES + length);
        frame.put_u8(0);
        frame.put_u32(length as u32);
        message.encode(&mut frame)?;
        let uri = http::Uri::builder()
            .scheme("http")
            .authority(self.authority.clone())
            .path_and_query(method)
            .build()?;
        let request = http::Request::post(uri)
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let (response, mut stream) =
            self.sender.clone().ready().await?.send_request(request.body(())?, false)?;
        stream.send_data(frame.freeze(), true)?;

        let (head, mut body) = response.await?.into_parts();
        let mut reply = BytesMut::new();
        while let Some(chunk) = body.data().await.transpose()? {
            body.flow_control().release_capacity(chunk.len())?;
            reply.put(chunk);
        }
        // A call that fails at once has its status among the headers.
        let ending = body.trailers().await?.unwrap_or(head.headers);
        let status = ending.get("grpc-status").context("the reply has no status")?;
        ensure!(
            status == "0" && reply.len() >= PREFIX_BYTES,
            "status {status:?}: {:?}",
            ending.get("grpc-message")
        );
        reply.advance(PREFIX_BYTES);
        Ok(reply.freeze())
    }
}
