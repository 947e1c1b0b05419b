//! The cluster's layout, and the watch that the catalog's leader keeps over it.
//!
//! The leader surveys the storage nodes, and from their answers and the operator's wishes writes the
//! next version. A version counts only once it is committed: every process, this one included, acts
//! on layouts that were read from a replica's applied state.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use sextant_calls::{Caller, GRACE, Job, ReplyTo};
use sextant_protocol::{
    CatalogReply, Layout, MAX_PARTITIONS, NodeId, NodeStatus, PartitionId, PartitionRequest,
    Placement, Refusal, ReplicaStatus, Reply, Request, Reshape, Split, Standing,
};
use sextant_replication::{Urgency, View};

use super::plan;
use crate::records::{self, Space};
use crate::turn::Turn;
use crate::{Result, metrics};

/// Splitting a busy partition only helps while some node leads few.
const BUSY_PARTITIONS_PER_NODE: usize = 8;

type Survey = BTreeMap<NodeId, NodeStatus>;

pub(super) struct Shape {
    layout: Layout,
    /// The nodes that answered the last survey.
    survey: Survey,
    surveying: Option<Job<Survey>>,
    survey_due: Duration,
    silent_since: BTreeMap<NodeId, Duration>,
    /// Ends with the split that it saw through, if it did.
    splitting: Option<Job<Option<Split>>>,
}

/// The stored layout, if it is newer than `known`. A record begins with its version.
pub(crate) fn newer_layout(view: &View<'_>, known: u64) -> Result<Option<Layout>> {
    let Some(record) = view.get(&Space::Layout.key(&[]))? else { return Ok(None) };
    let is_newer = postcard::from_bytes::<u64>(&record)? > known;
    Ok(is_newer.then(|| postcard::from_bytes(&record)).transpose()?)
}

impl Shape {
    pub fn load(view: &View<'_>, caller: &Caller) -> Result<Shape> {
        // The caller's is the later one before the first is stored, or after a recovery with loss.
        let stored = newer_layout(view, caller.layout().version)?;
        Ok(Shape {
            layout: stored.unwrap_or_else(|| caller.layout().clone()),
            survey: Survey::new(),
            surveying: None,
            survey_due: caller.now(),
            silent_since: BTreeMap::new(),
            splitting: None,
        })
    }

    fn is_solo(&self) -> bool {
        self.layout.replicas(PartitionId::CATALOG).len() == 1
    }

    fn store(&mut self, turn: &mut Turn<'_>, mut next: Layout) {
        if next != self.layout || next.version == 0 {
            plan::balance(&mut next);
            next.version += 1;
            records::write(&mut turn.log, Space::Layout.key(&[]), &next);
            turn.log.barrier(Urgency::Now);
            self.layout = next;
            self.survey_due = turn.caller.now();
        }
    }

    /// What the partition's leader said in the last survey.
    fn leader(&self, partition: PartitionId) -> Option<&ReplicaStatus> {
        let replicas = self.survey.values().filter_map(|node| {
            let at = node.replicas.binary_search_by_key(&partition, |replica| replica.partition);
            Some(&node.replicas[at.ok()?]).filter(|replica| replica.leads)
        });
        replicas.max_by_key(|replica| replica.term)
    }

    pub fn reshape(&mut self, turn: &mut Turn<'_>, wish: Reshape, to: ReplyTo) {
        let mut next = self.layout.clone();
        let granted = match wish {
            Reshape::Show => Ok(()),
            _ if self.is_solo() => Err("a solo server has one node and one partition".into()),
            Reshape::Add(id, node) => plan::add(&mut next, id, node),
            Reshape::Remove(_) if self.survey.is_empty() => {
                return turn.refuse(to, Refusal::Overloaded);
            }
            Reshape::Remove(id) => plan::remove(&mut next, id, |id| self.survey.contains_key(&id)),
            Reshape::SplitTo(count) if count <= MAX_PARTITIONS => {
                next.wanted_partitions = count;
                Ok(())
            }
            Reshape::Split { partition, last_hash } if next.next_group().0 <= MAX_PARTITIONS => {
                match next.hashes(partition) {
                    None => Err(format!("there is no partition {}", partition.0)),
                    Some(hashes) if *hashes.end() != last_hash => Ok(()),
                    Some(hashes) if hashes.start() == hashes.end() => {
                        Err(format!("partition {} has a single hash", partition.0))
                    }
                    Some(_) if next.split.is_some_and(|split| split.parent == partition) => Ok(()),
                    Some(_) if self.begin_split(&mut next, partition, None) => Ok(()),
                    Some(_) => return turn.refuse(to, Refusal::Overloaded),
                }
            }
            _ => Err(format!("a cluster has at most {MAX_PARTITIONS} partitions")),
        };
        let reply = match granted {
            Ok(()) if self.is_solo() => CatalogReply::Layout(Box::new(next)),
            Ok(()) => {
                self.store(turn, next);
                CatalogReply::Layout(Box::new(self.layout.clone()))
            }
            Err(reason) => CatalogReply::Unsafe(reason),
        };
        turn.answer(to, Reply::Catalog(reply));
    }

    /// Returns false if the split must wait: for another, or for the parent's replicas to settle.
    fn begin_split(&self, next: &mut Layout, parent: PartitionId, at: Option<u32>) -> bool {
        let (Some(hashes), Some(leader), None) =
            (next.hashes(parent), self.leader(parent), next.split)
        else {
            return false;
        };
        let (first, last, child) = (*hashes.start(), *hashes.end(), next.next_group());
        let at = at.unwrap_or(first.midpoint(last).saturating_add(1));
        if !leader.is_placed || at <= first || at > last || child.0 > MAX_PARTITIONS {
            return false;
        }
        let (nodes, founders) = (next.replicas(parent).to_vec(), leader.voters.clone());
        next.placements.insert(child, Placement { nodes, founders });
        next.split = Some(Split { parent, child, at });
        true
    }

    pub fn work(&mut self, turn: &mut Turn<'_>, chores: bool) {
        if self.is_solo() {
            return;
        }
        if let Some(ended) = self.splitting.as_mut().and_then(Job::outcome) {
            self.splitting = None;
            if ended.is_some() && ended == self.layout.split {
                let mut next = self.layout.clone();
                next.end_split();
                self.store(turn, next);
                // Each split holds its partition's requests up for a moment, so they are spaced.
                self.survey_due += turn.caller.policy().ping_interval / 2;
                metrics::SPLITS.inc();
            }
        }
        if let Some(survey) = self.surveying.as_mut().and_then(Job::outcome) {
            (self.surveying, self.survey) = (None, survey);
            let next = self.review(turn.caller);
            self.store(turn, next);
        }
        let caller = turn.caller;
        if let Some(split) = caller.layout().split
            && self.splitting.is_none()
            && self.layout.split == Some(split)
        {
            self.splitting = Some(caller.job(async move |caller| {
                let (request, deadline) = (PartitionRequest::Split(split), caller.now() + GRACE);
                let reply = caller.call_leader(split.parent, &request, deadline).await;
                (reply == Ok(Reply::Done)).then_some(split)
            }));
        }
        if chores && self.surveying.is_none() && caller.now() >= self.survey_due {
            self.survey_due = caller.now() + 2 * caller.policy().ping_interval;
            let nodes = self.layout.storage_nodes();
            self.surveying = Some(caller.job(async move |caller| survey(&caller, nodes).await));
        }
    }

    /// The layout as the latest survey calls for it.
    fn review(&mut self, caller: &Caller) -> Layout {
        let (mut next, now, policy) = (self.layout.clone(), caller.now(), caller.policy());
        self.silent_since.retain(|id, _| !self.survey.contains_key(id));
        for (&id, node) in next.nodes.iter_mut().filter(|(_, node)| node.zone.is_some()) {
            if node.standing == Standing::Leaving {
                continue;
            }
            if self.survey.contains_key(&id) {
                node.standing = Standing::Active;
            } else if now >= *self.silent_since.entry(id).or_insert(now) + policy.replace_after {
                node.standing = Standing::Dead;
            }
        }
        next.nodes.retain(|id, node| {
            let has_left = |(group, nodes): (PartitionId, &[NodeId])| {
                let leader = self.leader(group).filter(|_| !nodes.contains(id));
                leader.is_some_and(|leader| leader.is_placed && !leader.members.contains(id))
            };
            node.standing != Standing::Leaving || !self.layout.groups().all(has_left)
        });

        let count = next.partitions().count();
        let widest = next.partitions().min_by_key(|(_, it)| u32::MAX - (it.end() - it.start()));
        if let Some((widest, _)) = widest.filter(|_| count < next.wanted_partitions as usize) {
            self.begin_split(&mut next, widest, None);
        }
        let may_spread = count < BUSY_PARTITIONS_PER_NODE * self.survey.len();
        for (partition, _) in self.layout.partitions() {
            if let Some(load) = self.leader(partition).map(|leader| leader.load)
                && load.balance_point.is_some()
                && (load.usage.bytes >= policy.split_bytes
                    || may_spread && load.items_per_second >= policy.split_items_per_second)
            {
                self.begin_split(&mut next, partition, load.balance_point);
            }
        }
        next
    }
}

async fn survey(caller: &Caller, nodes: Vec<NodeId>) -> Survey {
    let answers = join_all(nodes.into_iter().map(|node| async move {
        match caller.call(node, Request::Status, caller.now(), 2 * GRACE).await {
            Ok(Reply::Status(status)) => Some((node, status)),
            _ => None,
        }
    }));
    answers.await.into_iter().flatten().collect()
}
