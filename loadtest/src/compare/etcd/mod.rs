//! Six etcd members, whose quorum is four like Sextant's, and the workloads that etcd can do.
//!
//! Every choice favours etcd. All calls go straight to the leader, multiplexed on one connection,
//! unsigned. etcd cannot do arithmetic, so a real transfer would read both accounts first; here it is
//! only the transaction that would follow, with two comparisons and two puts, and it never conflicts.

mod grpc;
mod messages;

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use prost::Message;

use super::processes::{Processes, free_addresses};
use crate::client::{Cause, Failure};
use crate::load::Run;
use crate::load::drive::{Load, Seat, fill_seats};
use crate::load::items::Table;
use crate::load::workload::{Plan, Workload};
use crate::report::Report;
use grpc::Channel;
use messages::{Compare, KeyValue, RequestOp, StatusResponse, TxnRequest, TxnResponse};

const MEMBERS: usize = 6;
const PUT: &str = "/etcdserverpb.KV/Put";
const RANGE: &str = "/etcdserverpb.KV/Range";
const TXN: &str = "/etcdserverpb.KV/Txn";
const STATUS: &str = "/etcdserverpb.Maintenance/Status";

pub struct Etcd {
    members: Vec<SocketAddr>,
    /// One set of keys serves all workloads, as their sizes are the same.
    is_filled: bool,
}

impl Etcd {
    pub async fn start(program: &Path, processes: &mut Processes) -> Result<Self> {
        let addresses = free_addresses(2 * MEMBERS)?;
        let (members, peers) = addresses.split_at(MEMBERS);
        let cluster: Vec<_> = peers
            .iter()
            .enumerate()
            .map(|(number, peer)| format!("m{number}=http://{peer}"))
            .collect();
        for (number, (client, peer)) in members.iter().zip(peers).enumerate() {
            processes.spawn(Command::new(program).args([
                format!("--name=m{number}"),
                format!("--listen-client-urls=http://{client}"),
                format!("--advertise-client-urls=http://{client}"),
                format!("--listen-peer-urls=http://{peer}"),
                format!("--initial-advertise-peer-urls=http://{peer}"),
                format!("--initial-cluster={}", cluster.join(",")),
                // It keeps every version, and would stop taking writes at 2 GB.
                format!("--quota-backend-bytes={}", 8u64 << 30),
                format!("--max-request-bytes={}", 5 << 20),
                "--logger=zap".to_owned(),
                "--log-level=error".to_owned(),
            ]))?;
        }
        let etcd = Self { members: members.to_vec(), is_filled: false };
        processes.wait_until(async || etcd.leader().await).await?;
        Ok(etcd)
    }

    async fn leader(&self) -> Result<Channel> {
        for &member in &self.members {
            let channel = Channel::open(member).await?;
            let status = StatusResponse::decode(channel.call(STATUS, &()).await?)?;
            if status.header.is_some_and(|header| header.member_id == status.leader) {
                return Ok(channel);
            }
        }
        bail!("no member leads")
    }

    pub fn can_do(run: &Run) -> bool {
        use Workload::*;
        matches!(
            run.plan.workload,
            Transfer | Put | Get | Update | WriteTransaction | ReadTransaction
        )
    }

    pub async fn prepare(&mut self, run: &Run) -> Result<()> {
        if !std::mem::replace(&mut self.is_filled, true) {
            let (channel, items) = (self.leader().await?, Items::new(&run.plan.table));
            let numbers: Vec<u64> = (0..run.plan.table.shape.keys.into()).collect();
            for batch in numbers.chunks(run.plan.table.items_per_transaction()) {
                channel.call(TXN, &items.write(batch, false)).await?;
            }
        }
        Ok(())
    }

    pub async fn drive(&self, run: &Run, load: &Load, seeds: &mut fastrand::Rng) -> Result<Report> {
        ensure!(load.retries == 0, "--retries is not supported for etcd");
        let (channel, items) = (self.leader().await?, Items::new(&run.plan.table));
        let caller =
            |seat| calls(seat, channel.clone(), run.plan.clone(), items.clone(), seeds.u64(..));
        let (report, _) = fill_seats(load, &run.name(), &run.plan.table.shape, caller).await;
        Ok(run.describe(report))
    }
}

/// A key and its value are as large together as an item.
#[derive(Clone)]
struct Items {
    key_bytes: usize,
    value: Bytes,
}

impl Items {
    fn new(table: &Table) -> Self {
        let (key_bytes, mut random) = (table.shape.key_bytes.into(), fastrand::Rng::with_seed(0));
        let value_bytes = (table.shape.item_bytes as usize).saturating_sub(key_bytes);
        Self { key_bytes, value: (0..value_bytes).map(|_| random.alphanumeric() as u8).collect() }
    }

    fn key(&self, number: u64) -> Bytes {
        format!("{number:0width$}", width = self.key_bytes).into()
    }

    fn put(&self, number: u64) -> KeyValue {
        KeyValue { key: self.key(number), value: self.value.clone() }
    }

    fn get(&self, number: u64) -> KeyValue {
        KeyValue { key: self.key(number), value: Bytes::new() }
    }

    fn write(&self, numbers: &[u64], conditional: bool) -> TxnRequest {
        TxnRequest {
            compare: numbers
                .iter()
                .filter(|_| conditional)
                .map(|&number| Compare::exists(self.key(number)))
                .collect(),
            success: numbers
                .iter()
                .map(|&number| RequestOp { range: None, put: Some(self.put(number)) })
                .collect(),
        }
    }

    fn read(&self, numbers: &[u64]) -> TxnRequest {
        let success =
            numbers.iter().map(|&number| RequestOp { range: Some(self.get(number)), put: None });
        TxnRequest { compare: Vec::new(), success: success.collect() }
    }
}

async fn calls(seat: Seat, channel: Channel, plan: Arc<Plan>, items: Items, seed: u64) {
    let (mut random, mut picked) = (fastrand::Rng::with_seed(seed), Vec::new());
    while let Some(due) = seat.pace.next().await {
        plan.picker.pick(&mut random, plan.workload.draws(plan.items), &mut picked);
        let (operation, reply) = match plan.workload {
            Workload::Put => ("Put", channel.call(PUT, &items.put(picked[0])).await),
            Workload::Get => ("Range", channel.call(RANGE, &items.get(picked[0])).await),
            Workload::ReadTransaction => ("Txn", channel.call(TXN, &items.read(&picked)).await),
            other => (
                "Txn",
                channel.call(TXN, &items.write(&picked, other != Workload::WriteTransaction)).await,
            ),
        };
        let reads = matches!(plan.workload, Workload::Get | Workload::ReadTransaction);
        let failure = match reply {
            Err(error) => Some(Failure::new(Cause::ServerError, error)),
            Ok(reply) if reads && reply.len() < picked.len() * items.value.len() => {
                Some(Failure::new(Cause::Incomplete, "the reply lacks values"))
            }
            Ok(reply)
                if operation == "Txn"
                    && !TxnResponse::decode(&*reply).is_ok_and(|reply| reply.succeeded) =>
            {
                Some(Failure::new(Cause::Condition, "a comparison failed"))
            }
            Ok(_) => None,
        };
        seat.ended(operation, due, failure.is_none());
        failure.into_iter().for_each(|failure| seat.failed(operation, failure));
    }
}
