//! A client that sends exactly the bytes that it is given, and never retries.

use std::collections::BTreeMap;
use std::io::{Error, ErrorKind, Result};
use std::net::SocketAddr;

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::PATIENCE;

pub struct Connection(TcpStream);

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Connection> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Connection(stream))
    }

    /// The head of a request. `framing` is the header that says where its body ends.
    pub fn head(operation: &str, framing: &str) -> String {
        let of_streams = ["ListStreams", "DescribeStream", "GetShardIterator", "GetRecords"];
        let service = if of_streams.contains(&operation) { "DynamoDBStreams" } else { "DynamoDB" };
        format!(
            "POST / HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/x-amz-json-1.0\r\n\
             authorization: AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/dynamodb/\
             aws4_request, SignedHeaders=host, Signature=0\r\nx-amz-date: 20260101T000000Z\r\n\
             x-amz-target: {service}_20120810.{operation}\r\n{framing}\r\n\r\n"
        )
    }

    pub fn request(operation: &str, body: &[u8]) -> Vec<u8> {
        let head = Connection::head(operation, &format!("content-length: {}", body.len()));
        [head.as_bytes(), body].concat()
    }

    pub async fn call(&mut self, operation: &str, body: &Value) -> Result<Answer> {
        self.exchange(&Connection::request(operation, body.to_string().as_bytes())).await
    }

    /// Sends all of `bytes` and only then reads, as most SDKs do.
    pub async fn exchange(&mut self, bytes: &[u8]) -> Result<Answer> {
        self.send(bytes).await?;
        self.answer().await
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let sending = tokio::time::timeout(PATIENCE, self.0.write_all(bytes));
        sending.await.expect("the server reads or hangs up")
    }

    pub async fn answer(&mut self) -> Result<Answer> {
        let mut bytes = Vec::with_capacity(4096);
        loop {
            let reading = tokio::time::timeout(PATIENCE, self.0.read_buf(&mut bytes));
            if reading.await.expect("the server answers or hangs up")? == 0 {
                return Err(Error::from(ErrorKind::UnexpectedEof));
            }
            if let Some(answer) = Answer::parse(&bytes) {
                return Ok(answer);
            }
        }
    }
}

impl Answer {
    fn parse(bytes: &[u8]) -> Option<Answer> {
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).expect("answers are UTF-8");
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(start) = head.parse(bytes).unwrap() else { return None };
        let headers: BTreeMap<_, _> =
            head.headers.iter().map(|h| (h.name.to_lowercase(), text(h.value))).collect();
        let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
        let body = text(bytes[start..].get(..length)?);
        Some(Answer { status: head.code.unwrap(), headers, body })
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The body of an answer that must be a success.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.json()
    }

    /// The error's type without its namespace. It is empty for a success.
    #[track_caller]
    pub fn error(&self) -> String {
        let json = self.json();
        json["__type"].as_str().unwrap_or("").rsplit('#').next().unwrap().to_owned()
    }
}
