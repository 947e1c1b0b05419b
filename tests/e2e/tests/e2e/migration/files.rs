//! Importing CSV and JSON lines.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::relay::{self, refusal};
use super::{EVERY_TYPE, Site, gzip, sorted};
use crate::harness::Shape;

const CSV: &str = "id,zip,price,sold\n1,00123,1.5,true\n2,\"a,b;c \"\"é\"\"\",,false\n";
const TYPED: &str = "--table things --key id:S --types price:N,sold:BOOL --replace";

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn csv_as_people_save_it_imports_like_a_clean_file() {
    let site = Site::start(Shape::Solo).await;
    let expected = [
        json!({"id": {"S": "1"}, "zip": {"S": "00123"}, "price": {"N": "1.5"}, "sold": {"BOOL": true}}),
        json!({"id": {"S": "2"}, "zip": {"S": "a,b;c \"é\""}, "sold": {"BOOL": false}}),
    ];
    let with =
        |delimiter: &str| CSV.replace(',', delimiter).replace(&format!("a{delimiter}b"), "a,b");
    let variants: [(Vec<u8>, &str); _] = [
        (CSV.into(), ""),
        (CSV.trim_end().into(), ""),
        (format!("\u{feff}{}", CSV.replace('\n', "\r\n")).into(), ""),
        (CSV.replace('\n', "\r").into(), ""),
        (format!("\n{} \n,,,\n", CSV.replace('\n', "\n\n")).into(), ""),
        (format!("Things, by id\n\"as of today\",,,\n\n{CSV}").into(), ""),
        (format!("sep=;\n{}", with(";")).into(), ""),
        (with(";").replace("1.5", "1,5").into(), " --decimal comma"),
        (with("|").into(), ""),
        (with("~").into(), " --delimiter ~"),
        (CSV.replace('\n', ",,\n").replace("true", "TRUE").into(), ""),
        (CSV.replace(",zip,", ", zip ,").replace("00123", " 00123 ").into(), " --trim"),
        (utf16(&with("\t")), ""),
        (gzip(CSV.as_bytes()), ""),
    ];
    for (content, flags) in variants {
        site.write("things", &content);
        let content = String::from_utf8_lossy(&content);
        site.run(&format!("import things {TYPED}{flags}")).await.expect(&content);
        assert_eq!(site.items("things").await, expected, "{content:?}");
    }
}

#[tokio::test]
async fn a_cell_is_a_string_unless_it_is_given_a_type() {
    let site = Site::start(Shape::Solo).await;
    site.write("a.csv", "id,a,b,c,d,e,f\n07,1e3,true,null, 5\" ,\"x\r\ny\",AP8=\n");
    site.run("import a.csv --table things --key id:N --types f:B").await.unwrap();
    let expected = json!({
        "id": {"N": "7"}, "a": {"S": "1e3"}, "b": {"S": "true"}, "c": {"S": "null"},
        "d": {"S": " 5\" "}, "e": {"S": "x\r\ny"}, "f": {"B": "AP8="},
    });
    assert_eq!(site.items("things").await, [expected]);
}

#[tokio::test]
async fn json_lines_as_people_save_them_import_like_a_clean_file() {
    let site = Site::start(Shape::Solo).await;
    let expected = sorted(EVERY_TYPE.lines().map(|line| line.parse().unwrap()).collect());
    let wrapped: String =
        EVERY_TYPE.lines().map(|it| format!(" {{ \"Item\" : {it} }}\n")).collect();
    let (first, rest) = EVERY_TYPE.split_at(EVERY_TYPE.find('\n').unwrap() + 1);
    for content in [
        EVERY_TYPE.trim_end().into(),
        wrapped.into(),
        format!("\u{feff}\r\n{}", EVERY_TYPE.replace('\n', "\r\n \r\n")).into(),
        format!("\u{feff}{first}\u{feff}{rest}").into(),
        utf16(EVERY_TYPE),
        [gzip(first.as_bytes()), gzip(rest.as_bytes())].concat(),
    ] {
        site.write("folder/things", content);
        site.run("import folder --table things --key id:S --replace").await.unwrap();
        assert_eq!(site.items("things").await, expected);
    }
}

#[tokio::test]
async fn a_fault_is_told_by_file_line_and_cause_and_costs_no_data() {
    let site = Site::start(Shape::Solo).await;
    let before = site.make_table("things", 3).await;
    let csv = |rows: &str| {
        ("a.csv", format!("id,price,sold,note\r\n\r\n1,1,true,\"a\r\nb\"\r\n{rows}").into())
    };
    let json = |line: &str| ("a.json", format!("{{\"id\":{{\"S\":\"1\"}}}}\n\n{line}\n").into());
    let whole = |name, content: &[u8]| (name, content.to_vec());
    let large = "x".repeat(410 << 10);
    let cases: [((&str, Vec<u8>), &str); _] = [
        (csv("2,1,true"), "a.csv:5: the header has 4 cells, and this row has 3"),
        (csv("2,1,5,true,a"), "a.csv:5: the header has 4 cells, and this row has 5"),
        (csv(",1,true,a"), "a.csv:5: the key \"id\" is missing or empty"),
        (csv("2,$1,true,a"), "a.csv:5: \"price\": \"$1\" is not a number"),
        (csv("2,\"1,000\",true,a"), "a.csv:5: \"price\": \"1,000\" has a comma"),
        (csv("2,1e999,true,a"), "not a number that DynamoDB can hold"),
        (csv("2,1,\u{1b}[2J,a"), "a.csv:5: \"sold\": \"\\u{1b}[2J\" is not true or false"),
        (
            csv("2,1,true,\"a\r\n3,1,true,b\r\n"),
            "a.csv:5: a quote is never closed (this takes in all up to line 6)",
        ),
        (csv("2,1,true,\"a\r\n3,1,true,\"b\"\r\n"), "a.csv:5: text follows a closing quote"),
        (csv("id,price,sold,note"), "a.csv:5: repeats the header"),
        (csv("1,2,false,b"), "a.csv:5: has the same key as a.csv:3"),
        (csv(&format!("2,1,true,{large}")), "a.csv:5: the item has 4198"),
        (
            whole("a.csv", b"id;price;sold\n1;1.234;true"),
            "a.csv:2: \"price\": \"1.234\" may mean thousands",
        ),
        (whole("a.csv", b"id,price,sold\n\xe9,1,true"), "a.csv:2: is not UTF-8"),
        (whole("a.csv", b"id,,price,sold\n1,x,1,true"), "a.csv:2: column 2 has no usable name"),
        (whole("a.csv", b"ID,price,sold\n"), "in another letter case"),
        (whole("a.csv", b"id, price, sold\n"), "has spaces around \" price\""),
        (whole("a.csv", b"id,price,price\n"), "two columns \"price\""),
        (whole("a.csv", b"id,Price,sold\n"), "--types names \"price\", but the columns are"),
        (whole("a.csv", b"1,2,true\n"), "no header names the key \"id\""),
        (
            whole("a.csv", b"id,price,sold,\"a\n1,1,true,b\n"),
            "header on line 1, a quote is never closed",
        ),
        (whole("a.csv", b""), "it is empty"),
        (whole("a.json", b"\n"), "the input holds no items"),
        (whole("a.xlsx", b"PK\x03\x04"), "it is a workbook"),
        (whole("a.json.gz", &gzip(EVERY_TYPE.as_bytes())[..200]), "cannot read a.json.gz"),
        (whole("a.json", b"[\n{}\n]"), "it is one JSON document"),
        (whole("a.json", b"{\n  \"Items\": []\n}"), "it is one JSON document"),
        (whole("a.json", b"My items\n"), "a.json:1: is not JSON: \"My items\""),
        (json(r#"{"id":"2"}"#), "a.json:3: \"id\" is plain JSON"),
        (json(r#"{"id":{"N":"2"}}"#), "a.json:3: the key \"id\" has type N, and must have S"),
        (json(r#"{"Id":{"S":"2"}}"#), "\"Id\" differs in letter case"),
        (json(r#"{"Item":{"id":{"S":"2"},"n":{"N":1.5}}}"#), "a.json:3: \"n\": invalid type"),
        (json(r#"{"id":{"S":"2"},"s":{"SS":[]}}"#), "a.json:3: \"s\": One or more"),
        (json(r#"{"id":{"S":"2"}"#), "a.json:3: the JSON is cut short"),
        (
            json(r#"{"Item":{"id":{"S":"2"}}}},{"DeleteRequest":{"Key":{}}"#),
            "a.json:3: is not JSON",
        ),
    ];
    for ((name, content), words) in cases {
        site.write(name, content);
        let complaint = site.refuses(&format!("import {name} {TYPED}"), words).await;
        assert!(complaint.contains("nothing was written"), "{complaint}");
    }
    site.write(
        "schema.json",
        r#"{"KeySchema": [{"AttributeName": "id", "KeyType": "RANGE"}],
        "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}]}"#,
    );
    site.refuses("import things.jsonl --table things --schema schema.json --replace", "KeySchema")
        .await;
    assert_eq!(site.items("things").await, before);
}

#[tokio::test]
async fn when_told_to_it_lists_bad_rows_and_keeps_the_last_of_each_key() {
    let site = Site::start(Shape::Solo).await;
    let rows: String = (0..300).map(|n| format!("{},{n}\n", n % 30)).collect();
    site.write("a.csv", format!("id,n\n{rows}short\n"));
    let said = site.run("import a.csv --table things --key id:S --skip-bad-rows --keep-last").await;
    let said = said.unwrap();
    assert!(said.contains("a.csv:302: the header has 2 cells"), "{said}");
    assert!(
        said.contains("30 items into things, without 1 bad row, with 270 rows replaced"),
        "{said}"
    );
    let last = |n: i32| json!({"id": {"S": (n % 30).to_string()}, "n": {"S": n.to_string()}});
    assert_eq!(site.items("things").await, sorted((270..300).map(last).collect()));
}

#[tokio::test]
async fn a_table_with_items_is_changed_only_when_the_command_says_how() {
    let site = Site::start(Shape::Solo).await;
    site.make_empty_table("things").await;
    let before = site.make_file("three", 3);
    site.refuses("import three.jsonl --table other", "give its key").await;
    site.refuses("import three.jsonl --table things --key n:N", "has another key").await;
    site.run("import three.jsonl --table things").await.unwrap();

    site.write("more.csv", "id\nextra\n");
    site.refuses("import more.csv --table things", "add --append, or --replace").await;
    site.refuses("import more.csv --table things --resume", "add --append, or --replace").await;
    site.run("import more.csv --table things --key id:S --replace --check").await.unwrap();
    assert_eq!(site.items("things").await, before);
    site.run("import more.csv --table things --append").await.unwrap();
    assert_eq!(site.items("things").await.len(), 4);
    site.run("import more.csv --table things --key id:S --replace").await.unwrap();
    assert_eq!(site.items("things").await, [json!({"id": {"S": "extra"}})]);
}

#[tokio::test]
async fn an_import_rides_out_throttling_and_resumes_where_it_stopped() {
    let mut site = Site::start(Shape::Solo).await;
    let items = site.make_file("things", 1000);
    let written = Arc::new(AtomicUsize::new(0));
    let (requests, counter) = (AtomicUsize::new(0), written.clone());
    site.endpoint = relay::start(site.server.address, move |operation, mut request, forward| {
        if operation != "BatchWriteItem" {
            return forward(&request);
        }
        let puts = request["RequestItems"]["things"].as_array_mut().unwrap();
        let left: Vec<Value> = match requests.fetch_add(1, Relaxed) {
            0 => {
                // Long enough for the progress to be saved.
                std::thread::sleep(Duration::from_millis(2100));
                return refusal("ThrottlingException");
            }
            1 => puts.split_off(10),
            20 => return refusal("AccessDeniedException"),
            _ => Vec::new(),
        };
        counter.fetch_add(puts.len(), Relaxed);
        let (status, reply) = forward(&request);
        if left.is_empty() {
            (status, reply)
        } else {
            (200, json!({"UnprocessedItems": {"things": left}}))
        }
    });
    let import = "import things.jsonl --table things --key id:S --connections 1";
    site.refuses(import, "add --resume").await;
    site.refuses(import, "left the table \"things\" unfinished").await;
    site.make_file("other", 999);
    site.refuses("import other.jsonl --table things --key id:S --resume", "from another input")
        .await;

    written.store(0, Relaxed);
    site.run(&format!("{import} --resume")).await.unwrap();
    assert!((550..=750).contains(&written.load(Relaxed)), "{written:?}");
    assert_eq!(site.items("things").await, items);
    site.refuses(import, "has items").await;
}

#[tokio::test]
async fn large_input_goes_in_the_servers_order_and_resumes_within_any_window() {
    let mut site = Site::start(Shape::Solo).await;
    // A few rows are large enough to go to the temporary file, and to close a window.
    let filler = |id| "x".repeat(if id % 50 == 0 { 100_000 } else { 1 });
    let item = |id| json!({"id": {"S": format!("{id}")}, "filler": {"S": filler(id)}});
    site.write("a.json", (0..1500).map(|id| format!("{}\n", item(id))).collect::<String>());
    let sent = Arc::new(Mutex::new(Vec::new()));
    let (log, stage) = (sent.clone(), AtomicUsize::new(0));
    site.endpoint = relay::start(site.server.address, move |operation, request, forward| {
        if operation == "BatchWriteItem" {
            let mut log = log.lock().unwrap();
            match (stage.load(Relaxed), log.len()) {
                // The progress is saved after this, in the second window.
                (0, 550..) => std::thread::sleep(Duration::from_millis(2100)),
                (1, 850..) => {
                    stage.store(2, Relaxed);
                    return refusal("AccessDeniedException");
                }
                _ => {}
            }
            stage.fetch_max(usize::from(log.len() >= 550), Relaxed);
            let puts = request["RequestItems"]["things"].as_array().unwrap();
            log.extend(puts.iter().map(|put| put["PutRequest"]["Item"]["id"].clone()));
        }
        forward(&request)
    });
    let import = "import a.json --table things --key id:S --connections 1";
    site.refuses(&format!("{import} --sort-mb 1"), "add --resume").await;
    sent.lock().unwrap().clear();
    site.run(&format!("{import} --resume")).await.unwrap();
    assert_eq!(site.items("things").await, sorted((0..1500).map(item).collect()));

    let keys = json!({"TableName": "things", "ProjectionExpression": "id", "Limit": 100});
    let stored = site.scan_in_order(keys).await;
    let sent = sent.lock().unwrap();
    assert_eq!(sent.len(), 750);
    let is_late = |id: &Value| stored[1200..].iter().any(|item| item["id"] == *id);
    assert!(sent[720..].iter().all(is_late), "the last rows sent are not among the last stored");
}
