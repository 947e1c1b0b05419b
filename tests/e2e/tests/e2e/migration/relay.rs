//! Stands between a command and a server, so that a test can count, slow or spoil its requests.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::harness::Connection;

pub type Reply = (u16, Value);
/// Passes a request on to the server.
pub type Forward<'a> = &'a dyn Fn(&Value) -> Reply;

pub fn refusal(error: &str) -> Reply {
    (400, json!({"__type": format!("test#{error}"), "message": "planted"}))
}

/// Answers with its URL. `play` gets each request's operation and body.
pub fn start(
    server: SocketAddr,
    play: impl Fn(&str, Value, Forward) -> Reply + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, play) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(play));
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten().map(BufReader::new) {
            let play = play.clone();
            std::thread::spawn(move || {
                while let Some((head, request)) = read(&mut client) {
                    let target = header(&head, "x-amz-target:");
                    let operation = target.rsplit('.').next().unwrap();
                    let forward = |request: &Value| send(server, target, request);
                    let (status, reply) = play(operation, request, &forward);
                    // Indented, as no DynamoDB server is forbidden to answer.
                    let body = format!("{reply:#}");
                    let head = format!("HTTP/1.1 {status} -\r\ncontent-length: {}", body.len());
                    let _ = client.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes());
                }
            });
        }
    });
    url
}

fn send(server: SocketAddr, target: &str, request: &Value) -> Reply {
    let text = String::from_utf8(Connection::request("", request.to_string().as_bytes())).unwrap();
    let mut stream = TcpStream::connect(server).unwrap();
    stream.write_all(text.replacen("DynamoDB_20120810.", target, 1).as_bytes()).unwrap();
    let (head, reply) = read(&mut BufReader::new(stream)).unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), reply)
}

fn read(stream: &mut BufReader<TcpStream>) -> Option<(String, Value)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).ok().filter(|&length| length > 0)?;
    }
    let mut body = vec![0; header(&head, "content-length:").parse().unwrap()];
    stream.read_exact(&mut body).ok()?;
    Some((head, serde_json::from_slice(&body).unwrap_or_default()))
}

fn header<'a>(head: &'a str, name: &str) -> &'a str {
    head.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim()
}

/// Makes a table look so large that it is scanned in four segments.
pub fn in_four_segments(operation: &str, (status, mut reply): Reply) -> Reply {
    if operation == "DescribeTable" && status == 200 {
        reply["Table"]["TableSizeBytes"] = json!(50 << 20);
    }
    (status, reply)
}
