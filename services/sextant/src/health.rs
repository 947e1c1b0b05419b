//! `sextant health`: a probe for an image that has no other program in it.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Builder;

use crate::command_line::HealthFlags;
use crate::process;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: u64 = 4096;

pub fn run(HealthFlags { metrics: mut address }: HealthFlags) -> Result<()> {
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    let ask = async move {
        let mut socket = TcpStream::connect(address).await?;
        socket.write_all(b"GET /ready HTTP/1.0\r\n\r\n").await?;
        let mut answer = String::new();
        socket.take(MAX_ANSWER_BYTES).read_to_string(&mut answer).await?;
        Ok(answer)
    };
    let in_time = async { tokio::time::timeout(TIMEOUT, ask).await? };
    let answer = process::run(&mut Builder::new_current_thread(), in_time)
        .with_context(|| format!("no answer from {address}"))?;
    let body = answer.split_once("\r\n\r\n").map_or("", |(_, body)| body);
    ensure!(answer.split(' ').nth(1) == Some("200"), "{body}");
    process::print(body)
}
