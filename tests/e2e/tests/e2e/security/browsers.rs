use serde_json::json;

use super::{Call, Guarded, key, send};
use crate::harness::sdk::{Table, row};
use crate::harness::{Answer, Server, Shape};

const PREFLIGHT: &str = "OPTIONS / HTTP/1.1\r\nhost: localhost\r\norigin: http://page.example\r\n\
    access-control-request-method: POST\r\naccess-control-request-headers: x-amz-target\r\n\r\n";

fn allows_pages(answer: &Answer) -> bool {
    answer.headers.keys().any(|name| name.starts_with("access-control-"))
}

#[tokio::test]
async fn without_keys_any_local_program_is_served_and_no_web_page() {
    let server = Server::shared(Shape::Solo).await;
    let table = Table::new(server.sdk()).await;
    for (host, origin, served) in [
        ("localhost:8000", None, true),
        ("LocalHost", None, true),
        ("db.localhost:8000", None, true),
        ("127.0.0.2:1", None, true),
        ("[::1]:8000", None, true),
        ("page.example:8000", None, false),
        ("localhost.page.example", None, false),
        ("127.0.0.1.page.example:8000", None, false),
        ("notlocalhost", None, false),
        ("", None, false),
        ("localhost:8000", Some("http://page.example"), false),
        ("localhost:8000", Some("null"), false),
    ] {
        table.put(row("a", 1)).await;
        let mut call = Call::new("anybody", "DeleteItem", &key(&table.name, "a"));
        call.headers.extend(origin.map(|origin| ("Origin".into(), origin.into())));
        let answer = send(&server, &call.signed().replace("db.example", host)).await;
        let expected = if served { (200, None) } else { (403, Some(1)) };
        assert_eq!((answer.status, table.number("a").await), expected, "{host} {origin:?}");
        assert!(!allows_pages(&answer));
    }
    assert!(!allows_pages(&send(&server, PREFLIGHT).await));
}

#[tokio::test]
async fn with_keys_a_page_may_call_as_it_may_call_dynamodb() {
    let guarded = Guarded::start(Shape::Solo).await;
    let preflight = send(&guarded.server, PREFLIGHT).await;
    assert_eq!(preflight.status, 200);
    assert_eq!(preflight.headers["access-control-allow-headers"], "x-amz-target");

    let mut call = Call::new("reports", "ListTables", &json!({}));
    assert!(!allows_pages(&send(&guarded.server, &call.signed()).await));
    call.headers.push(("Origin".into(), "http://page.example".into()));
    let answer = send(&guarded.server, &call.signed()).await;
    assert_eq!((answer.status, &*answer.headers["access-control-allow-origin"]), (200, "*"));
}
