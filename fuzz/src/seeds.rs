//! Valid inputs to start from. Texts are the lines of files in `seeds/`, and the binary ones are
//! made by the code that writes them, so that they follow the formats as those change.

use std::time::Duration;

use sextant_expression::{Condition, Placeholders, Update};
use sextant_item::KeyRange;
use sextant_protocol::*;
use sextant_replication::MemberId;

use crate::api::TABLE;
use crate::links::{member, turn};
use crate::values::SAMPLE;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! target {
    ($name:ident) => {
        target!($name, || lines(include_str!(concat!("../seeds/", stringify!($name), ".txt"))))
    };
    ($name:ident, $seeds:expr) => {
        Target { name: stringify!($name), run: crate::$name, seeds: $seeds }
    };
}

pub const TARGETS: [Target; 9] = [
    target!(requests),
    target!(signatures, || vec![SIGNATURE.into()]),
    target!(statements),
    target!(expressions),
    target!(numbers),
    target!(keys, || lines(include_str!("../seeds/numbers.txt"))),
    target!(packed_items, || vec![SAMPLE.pack().as_bytes().to_vec()]),
    target!(frames, frames),
    target!(packets, packets),
];

const SIGNATURE: &str = "AWS4-HMAC-SHA256 Credential=FUZZ/19700101/us-east-1/dynamodb/aws4_request, \
    SignedHeaders=host;x-amz-date;x-amz-target, Signature=00\n19700101T000000Z";

fn lines(text: &str) -> Vec<Vec<u8>> {
    text.lines().map(Vec::from).collect()
}

fn frames() -> Vec<Vec<u8>> {
    let placeholders = &mut Placeholders::default();
    let condition =
        Condition::parse("ConditionExpression", "a < size(b) OR c IN (d[1].e)", placeholders).ok();
    let update = Update::parse("SET a = if_not_exists(b, c) + d REMOVE e", placeholders).unwrap();
    let action = Action {
        key: TABLE.key_of_item(&SAMPLE).unwrap(),
        table_version: 1,
        effect: Effect::Update { key: SAMPLE.clone(), update },
        condition: condition.clone(),
        returns: Returns::default(),
    };
    let page = PageRequest {
        table: TABLE.id,
        table_version: 1,
        range: KeyRange::whole(TABLE.id),
        forward: true,
        consistent: true,
        max_items: 1,
        max_bytes: 1,
        filter: condition,
        select: PageSelect::Stored,
    };
    let requests = [
        PartitionRequest::Hold { timestamp: Timestamp::default(), actions: vec![action.into()] },
        PartitionRequest::Page(page),
        PartitionRequest::Install(TABLE.clone().into()),
    ];
    let body = |request| {
        let (request, mut frame) = (Request::Partition(PartitionId(1), request), Vec::new());
        let message =
            Message::Request { id: CallId(1), budget: Duration::ZERO, last_hash: None, request };
        sextant_transport::encode(&message, &mut frame).unwrap();
        frame.split_off(4)
    };
    requests.map(body).into()
}

/// What one member hears from another while three of them elect a leader.
fn packets() -> Vec<Vec<u8>> {
    let (mut members, mut heard) = ([0, 1, 2].map(member), Vec::new());
    for now in (0..200).map(|step| Duration::from_millis(10 * step)) {
        for from in 0..members.len() {
            for (to, packet) in turn(&mut members[from], now).unwrap() {
                heard.extend((from == 0 && to.0 == 1).then(|| packet.to_vec()));
                members[to.0 as usize].receive(MemberId(from as u64), packet).unwrap();
            }
        }
    }
    heard.dedup();
    heard
}
