//! A server that knows just enough of DynamoDB for the load test's requests, and can be told to misbehave.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

/// Except for the first three, each strikes every fifth write.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    HasForeignTables,
    ReadsNothing,
    /// Applies the write and closes the connection, which a correct server may do.
    LosesAnswers,
    Conflicts,
    LosesWrites,
    IgnoresTokens,
    TearsTransactions,
    AppliesRefusedWrites,
    LosesDeletes,
}

#[derive(Default)]
pub struct State {
    pub fault: Fault,
    pub operations: BTreeMap<String, u64>,
    pub tokens: BTreeSet<String>,
    pub invocation_ids: u64,
    items: BTreeMap<String, Value>,
    writes: u64,
}

pub struct Mock {
    pub port: u16,
    pub state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn start(fault: Fault, tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, state) = (
            listener.local_addr().unwrap().port(),
            Arc::new(Mutex::new(State { fault, ..State::default() })),
        );
        let shared = state.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (state, tls) = (shared.clone(), tls.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => serve(
                        rustls::StreamOwned::new(
                            rustls::ServerConnection::new(tls).unwrap(),
                            socket,
                        ),
                        &state,
                    ),
                    None => serve(socket, &state),
                });
            }
        });
        Self { port, state }
    }
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let lines =
            stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let headers: BTreeMap<_, _> = lines
            .filter_map(|line| {
                line.split_once(':').map(|(a, b)| (a.to_owned(), b.trim().to_owned()))
            })
            .collect();
        let mut body = vec![0; headers.get("content-length")?.parse().unwrap()];
        stream.read_exact(&mut body).ok()?;
        let mut state = state.lock().unwrap();
        state.invocation_ids += u64::from(headers.contains_key("amz-sdk-invocation-id"));
        let reply = state.answer(
            headers["x-amz-target"].split_once('.')?.1,
            &serde_json::from_slice(&body).unwrap(),
        )?;
        drop(state);
        let (status, reply) =
            (if reply["__type"].is_null() { 200 } else { 400 }, reply.to_string());
        let reply =
            format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{reply}", reply.len());
        stream.get_mut().write_all(reply.as_bytes()).ok()?;
    }
}

fn id(part: &Value) -> String {
    format!("{}{}", part["TableName"], part.get("Key").unwrap_or(&part["Item"])["loadtest_id"])
}

impl State {
    fn answer(&mut self, operation: &str, request: &Value) -> Option<Value> {
        *self.operations.entry(operation.to_owned()).or_default() += 1;
        let parts: Vec<(&str, &Value)> = match request["TransactItems"].as_array() {
            Some(parts) => parts
                .iter()
                .flat_map(|part| part.as_object().unwrap())
                .map(|(name, part)| (name.as_str(), part))
                .collect(),
            None => vec![(operation.trim_end_matches("Item"), request)],
        };
        let get = |name: &str, part: &Value| match self.items.get(&id(part)) {
            Some(item) if self.fault != Fault::ReadsNothing => json!({name: item}),
            _ => json!({}),
        };
        let key = if self.fault == Fault::HasForeignTables { "customer" } else { "loadtest_id" };
        Some(match operation {
            "DescribeTable" => {
                json!({"Table": {"TableStatus": "ACTIVE", "KeySchema": [{"AttributeName": key}]}})
            }
            "DeleteTable" => json!({}),
            "GetItem" => get("Item", request),
            "TransactGetItems" => {
                json!({"Responses": parts.iter().map(|(_, part)| get("Item", part)).collect::<Vec<_>>()})
            }
            _ => {
                return self.write(
                    &parts,
                    request["ClientRequestToken"].as_str(),
                    get("Attributes", request),
                );
            }
        })
    }

    fn write(
        &mut self,
        parts: &[(&str, &Value)],
        token: Option<&str>,
        success: Value,
    ) -> Option<Value> {
        if token.is_some_and(|token| self.tokens.contains(token))
            && self.fault != Fault::IgnoresTokens
        {
            return Some(success);
        }
        if !parts.iter().all(|(_, part)| self.holds(part)) {
            return Some(json!({"__type": "ConditionalCheckFailedException"}));
        }
        self.writes += 1;
        let fault = if self.writes.is_multiple_of(5) { self.fault } else { Fault::None };
        let applied = match fault {
            Fault::LosesWrites | Fault::Conflicts => &[],
            Fault::LosesDeletes if parts.iter().any(|(name, _)| *name == "Delete") => &[],
            Fault::TearsTransactions => &parts[..1],
            _ => parts,
        };
        applied.iter().for_each(|(name, part)| self.apply(name, part));
        if fault == Fault::AppliesRefusedWrites {
            // A conflict would be retried, and would then show as a doubled write instead.
            return Some(json!({"__type": "ConditionalCheckFailedException"}));
        }
        if fault == Fault::Conflicts {
            return Some(json!({"__type": "TransactionConflictException"}));
        }
        self.tokens.extend(token.map(String::from));
        (fault != Fault::LosesAnswers).then_some(success)
    }

    fn holds(&self, part: &Value) -> bool {
        let tail = self.items.get(&id(part)).map_or(&Value::Null, |item| &item["tail"]);
        let tests_tail = part["ConditionExpression"]
            .as_str()
            .is_some_and(|condition| condition.contains("tail"));
        !tests_tail || *tail == part["ExpressionAttributeValues"][":last"]
    }

    fn apply(&mut self, name: &str, part: &Value) {
        let values = &part["ExpressionAttributeValues"];
        let number = |value: &Value| value["N"].as_str().unwrap().parse::<i64>().unwrap();
        match name {
            "Put" => drop(self.items.insert(id(part), part["Item"].clone())),
            "Delete" => drop(self.items.remove(&id(part))),
            "Update" => {
                let item = self.items.entry(id(part)).or_insert(json!({"history": {"L": []}}));
                if values[":n"].is_null() {
                    item["history"]["L"].as_array_mut().unwrap().push(values[":tail"].clone());
                    item["tail"] = values[":tail"].clone();
                } else {
                    let sign = if part["UpdateExpression"].as_str().unwrap().contains('-') {
                        -1
                    } else {
                        1
                    };
                    item["amount"] = json!({"N": (number(&item["amount"]) + sign * number(&values[":n"])).to_string()});
                }
            }
            _ => {}
        }
    }
}
