//! A load of transfers that can be audited exactly, whatever went wrong while it ran.
//!
//! Each transfer also adds one to a receipt of its own. So the receipts say which transfers
//! happened and how often, and the balances must be just what those transfers imply. Clients do
//! not retry: a transfer that got a 5xx or no answer may or may not have a receipt.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::harness::sdk::{Table, unique};
use crate::harness::{Connection, Server, eventually};

/// As many as one transaction can touch, and enough to reach every partition.
const ACCOUNTS: usize = 100;
const CLIENTS: u64 = 16;
const MAX_TRANSFERS_PER_CLIENT: usize = 100_000;

#[derive(Clone)]
pub struct Bank {
    pub table: String,
    address: SocketAddr,
}

pub struct Load {
    clients: JoinSet<Vec<Transfer>>,
    acknowledged: Arc<AtomicUsize>,
    stopping: Arc<AtomicBool>,
}

#[derive(Debug)]
pub struct Transfer {
    token: String,
    from: usize,
    to: usize,
    amount: i64,
    outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Acknowledged,
    Refused,
    Unknown,
}

impl Bank {
    pub async fn open(server: &Server) -> Bank {
        let bank = Bank { table: Table::new(server.sdk()).await.name, address: server.address };
        bank.touch_every_account().await;
        bank
    }

    pub fn load(&self) -> Load {
        let (acknowledged, stopping) = (Arc::default(), Arc::default());
        let clients = (0..CLIENTS)
            .map(|seed| self.clone().client(seed, Arc::clone(&acknowledged), Arc::clone(&stopping)))
            .collect();
        Load { clients, acknowledged, stopping }
    }

    async fn client(
        self,
        seed: u64,
        acknowledged: Arc<AtomicUsize>,
        stopping: Arc<AtomicBool>,
    ) -> Vec<Transfer> {
        let (mut random, mut connection) = (fastrand::Rng::with_seed(seed), None);
        let mut transfers = Vec::new();
        while !stopping.load(Relaxed) && transfers.len() < MAX_TRANSFERS_PER_CLIENT {
            let Some(open) = &mut connection else {
                tokio::time::sleep(Duration::from_millis(20)).await;
                connection = Connection::open(self.address).await.ok();
                continue;
            };
            let (from, amount) = (random.usize(..ACCOUNTS), random.i64(1..1000));
            let to = (from + random.usize(1..ACCOUNTS)) % ACCOUNTS;
            let mut transfer =
                Transfer { token: unique("transfer"), from, to, amount, outcome: Outcome::Unknown };
            match open.call("TransactWriteItems", &self.request(&transfer)).await {
                Ok(answer) if answer.status == 200 => {
                    transfer.outcome = Outcome::Acknowledged;
                    acknowledged.fetch_add(1, Relaxed);
                }
                Ok(answer) if answer.status < 500 => transfer.outcome = Outcome::Refused,
                _ => connection = None,
            }
            transfers.push(transfer);
        }
        transfers
    }

    pub fn key(&self, id: impl ToString) -> Value {
        json!({"TableName": self.table, "Key": {"id": {"S": id.to_string()}}})
    }

    pub fn add(&self, id: impl ToString, amount: i64) -> Value {
        let mut update = self.key(id);
        update["UpdateExpression"] = json!("ADD n :amount");
        update["ExpressionAttributeValues"] = json!({":amount": {"N": amount.to_string()}});
        update
    }

    fn request(&self, Transfer { token, from, to, amount, .. }: &Transfer) -> Value {
        let updates = [self.add(from, -amount), self.add(to, *amount), self.add(token, 1)];
        let actions = updates.map(|update| json!({"Update": update}));
        json!({"ClientRequestToken": token, "TransactItems": actions})
    }

    /// Sends a request that is safe to repeat until it succeeds.
    async fn insist(&self, operation: &str, request: &Value) -> Value {
        eventually(&format!("{operation} succeeds"), async || {
            let mut connection = Connection::open(self.address).await.ok()?;
            let answer = connection.call(operation, request).await.ok()?;
            let passing = ["ThrottlingException", "TransactionCanceledException"];
            (answer.status < 500 && !passing.contains(&&*answer.error())).then(|| answer.ok())
        })
        .await
    }

    /// Returns once a transaction has written all the accounts, so none of them is stuck.
    pub async fn touch_every_account(&self) {
        let actions: Vec<_> = (0..ACCOUNTS).map(|id| json!({"Update": self.add(id, 0)})).collect();
        self.insist("TransactWriteItems", &json!({"TransactItems": actions})).await;
    }

    /// An absent item reads as zero.
    async fn numbers(&self, ids: impl Iterator<Item = impl ToString>) -> Vec<i64> {
        let gets: Vec<_> = ids.map(|id| json!({"Get": self.key(id)})).collect();
        let mut numbers = Vec::new();
        for gets in gets.chunks(100) {
            let answer = self.insist("TransactGetItems", &json!({"TransactItems": gets})).await;
            for response in answer["Responses"].as_array().unwrap() {
                numbers.push(response["Item"]["n"]["N"].as_str().unwrap_or("0").parse().unwrap());
            }
        }
        numbers
    }

    /// Checks the books. Then sends again the transfers that were not acknowledged and a sample of
    /// those that were, and checks that each has now happened exactly once.
    pub async fn audit(&self, mut transfers: Vec<Transfer>) {
        self.check_books(&transfers).await;
        let (step, mut unanswered) = (transfers.len().div_ceil(20), 0);
        for (index, transfer) in transfers.iter_mut().enumerate() {
            unanswered += usize::from(transfer.outcome != Outcome::Acknowledged);
            if transfer.outcome != Outcome::Acknowledged || index % step == 0 {
                self.insist("TransactWriteItems", &self.request(transfer)).await;
                transfer.outcome = Outcome::Acknowledged;
            }
        }
        self.check_books(&transfers).await;
        println!("audited {} transfers, {unanswered} not acknowledged at first", transfers.len());
    }

    async fn check_books(&self, transfers: &[Transfer]) {
        let read_receipts = || self.numbers(transfers.iter().map(|transfer| &transfer.token));
        // A transfer whose outcome is unknown may yet commit while we read.
        let (receipts, balances) = eventually("the receipts hold still", async || {
            let (receipts, balances) = (read_receipts().await, self.numbers(0..ACCOUNTS).await);
            (receipts == read_receipts().await).then_some((receipts, balances))
        })
        .await;

        let mut implied = vec![0; ACCOUNTS];
        for (transfer, times) in transfers.iter().zip(receipts) {
            let allowed = match transfer.outcome {
                Outcome::Acknowledged => 1..=1,
                Outcome::Refused => 0..=0,
                Outcome::Unknown => 0..=1,
            };
            assert!(allowed.contains(&times), "{transfer:?} was applied {times} times");
            implied[transfer.from] -= times * transfer.amount;
            implied[transfer.to] += times * transfer.amount;
        }
        assert_eq!(balances, implied, "a transfer was applied in part");
    }
}

impl Transfer {
    pub fn failed(&self) -> bool {
        self.outcome != Outcome::Acknowledged
    }
}

impl Load {
    pub fn acknowledged(&self) -> usize {
        self.acknowledged.load(Relaxed)
    }

    /// Returns once many more transfers have been acknowledged.
    pub async fn progress(&self) {
        let goal = self.acknowledged.load(Relaxed) + 100;
        let reached = async || (self.acknowledged.load(Relaxed) >= goal).then_some(());
        eventually("more transfers are acknowledged", reached).await;
    }

    pub async fn stop(self) -> Vec<Transfer> {
        self.stopping.store(true, Relaxed);
        self.clients.join_all().await.into_iter().flatten().collect()
    }
}
