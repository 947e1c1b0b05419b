use std::time::Duration;

use aws_sigv4::http_request::PayloadChecksumKind;
use serde_json::{Value, json};

use super::{Call, Guarded, KEYS, key, put, send};
use crate::harness::{Shape, eventually};

const MINUTE: Duration = Duration::from_secs(60);

fn text(random: &mut fastrand::Rng, alphabet: &str, most: usize) -> String {
    let alphabet: Vec<char> = alphabet.chars().collect();
    (0..random.usize(1..=most)).map(|_| alphabet[random.usize(..alphabet.len())]).collect()
}

#[tokio::test]
async fn whatever_the_aws_signer_signs_is_accepted_until_one_byte_of_it_changes() {
    let Guarded { server, keys: _keys } = Guarded::start(Shape::Solo).await;
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..400 {
        let id = text(&mut random, "aZ9 é☕\"\\\n", 500) + "@";
        let mut call = Call::new("reports", "GetItem", &key("orders", &id));
        call.region = text(&mut random, "ab-1", 3);
        call.time = call.time - 12 * MINUTE + MINUTE * random.u32(..=24);
        for _ in 0..random.usize(..6) {
            let name = format!("x-{}", text(&mut random, "aB-_1", 2));
            call.headers.push((name, text(&mut random, "aB   ,;=:\"/%", 12)));
        }
        call.headers.push(("x-last".into(), "~".into()));
        random.shuffle(&mut call.headers);
        if random.bool() {
            call.settings = |it| it.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        }

        let request = call.signed();
        let answer = send(&server, &request).await;
        assert_eq!(answer.status, 200, "{request}\n{answer:?}");
        let (from, to) = [("@", "#"), ("~", "!"), (".example", ".exampla")][random.usize(..3)];
        let changed = request.replace(from, to);
        assert_eq!(send(&server, &changed).await.error(), "InvalidSignatureException", "{changed}");
    }
}

#[tokio::test]
async fn a_write_that_is_not_properly_signed_is_refused_and_changes_nothing() {
    const INVALID: &str = "InvalidSignatureException";
    const INCOMPLETE: &str = "IncompleteSignatureException";
    let guarded = Guarded::start(Shape::Solo).await;
    let before = guarded.contents().await;
    let call = || Call::new("admin", "DeleteItem", &key("orders", "a"));
    let (now, good) = (call().time, call().signed());
    let read = Call::new("admin", "GetItem", &key("orders", "a"));
    let no_target = |it: &mut super::SigningSettings| {
        it.excluded_headers = Some(vec!["x-amz-target".into()]);
    };
    for (request, error, words) in [
        (good.replace("authorization:", "other:"), "MissingAuthenticationTokenException", ""),
        (Call { id: "nobody".into(), ..call() }.signed(), "UnrecognizedClientException", ""),
        (Call { secret: "guess".into(), ..call() }.signed(), INVALID, "does not match"),
        (Call { id: "shop".into(), ..call() }.signed(), INVALID, "does not match"),
        (Call { time: now - 16 * MINUTE, ..call() }.signed(), INVALID, "Signature expired"),
        (Call { time: now + 18 * MINUTE, ..call() }.signed(), INVALID, "not yet current"),
        (Call { service: "s3", ..call() }.signed(), INVALID, "correct service"),
        (read.signed().replace("GetItem", "DeleteItem"), INVALID, "does not match"),
        (good.replace("Signature=", "Signature=é"), INVALID, "does not match"),
        (good.replace("Credential=admin/2", "Credential=admin/1"), INVALID, "Credential scope"),
        (Call { settings: no_target, ..call() }.signed(), INCOMPLETE, "X-Amz-Target"),
        (good.replace("Headers=host;", "Headers=host;host;"), INCOMPLETE, "repeats"),
        (good.replace("Signature=", "Other="), INCOMPLETE, "'Signature' parameter"),
        (good.replace("/aws4_request", ""), INCOMPLETE, "5 slash-delimited"),
        (good.replace("x-amz-date: 2", "x-amz-date: x"), INCOMPLETE, "ISO-8601"),
        (good.replace("x-amz-date: ", "other: "), INCOMPLETE, "X-Amz-Date"),
        (good.replace("AWS4-HMAC-SHA256", "Bearer"), INCOMPLETE, "AWS4-HMAC-SHA256"),
    ] {
        let answer = send(&guarded.server, &request).await;
        assert_eq!((answer.status, &*answer.error()), (400, error), "{request}");
        assert!(answer.body.contains(words), "no {words:?} in {}", answer.body);
    }
    assert_eq!(guarded.contents().await, before);
    send(&guarded.server, &good).await.ok();
    assert_ne!(guarded.contents().await, before);
}

#[tokio::test]
async fn keys_change_without_a_restart_and_a_broken_file_keeps_the_old_ones() {
    let guarded = Guarded::start(Shape::Solo).await;
    let error_of = async |id| guarded.call(id, "ListTables", &json!({})).await.error();

    std::fs::write(&guarded.keys, KEYS.replace("shop", "store")).unwrap();
    eventually("the new key works", async || error_of("store").await.is_empty().then_some(()))
        .await;
    assert_eq!(error_of("shop").await, "UnrecognizedClientException");

    std::fs::write(&guarded.keys, KEYS.replace("\"read\"", "\"reed\"")).unwrap();
    let complaint = format!("{}:16: access is", guarded.keys.path().display());
    let is_logged = async || guarded.server.log().contains(&complaint).then_some(());
    eventually("the mistake is logged", is_logged).await;
    assert_eq!(error_of("store").await, "");
    assert_eq!(error_of("shop").await, "UnrecognizedClientException");
}

#[tokio::test]
async fn logs_carry_the_request_id_and_never_a_secret_or_a_value() {
    let guarded = Guarded::start(Shape::Solo).await;
    let mut not_a_number = put("orders", "b", "");
    not_a_number["Item"]["note"] = json!({"N": "confidential"});
    for (id, body, status) in [
        ("shop", put("orders", "confidential", "confidential"), 200),
        ("shop", not_a_number, 400),
        ("reports", put("orders", "b", "confidential"), 400),
    ] {
        let answer = guarded.call(id, "PutItem", &body).await;
        let log = guarded.server.log();
        let mut lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let line = lines.find(|line| line["request_id"] == answer.headers["x-amzn-requestid"]);
        let line = line.expect("the request is logged");
        assert_eq!((&line["operation"], &line["status"]), (&json!("PutItem"), &json!(status)));
        assert!(!log.contains("confidential") && !log.contains("Secret+"), "{log}");
    }
}
