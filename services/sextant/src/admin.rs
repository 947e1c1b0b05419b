//! What the operator's commands share: joining a cluster for a moment, and asking its nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use sextant_calls::{Caller, Endpoint};
use sextant_protocol::{
    Event, Halt, Layout, NodeId, NodeStatus, Now, Outbox, PartitionId, ReplicaStatus, Reply,
    Request, Service,
};
use sextant_transport::{Clock, Host, Links};
use tokio::runtime::Builder;
use tokio::sync::oneshot;

use crate::command_line::AdminFlags;
use crate::config::{Cluster, random_node};
use crate::{process, roles};

const SURVEY_TIMEOUT: Duration = Duration::from_secs(1);
pub const INTERVAL: Duration = Duration::from_millis(25);

struct Visitor(Endpoint);

impl Service for Visitor {
    fn handle(&mut self, now: Now, event: Event) -> Result<(), Halt> {
        self.0.handle(now, event);
        Ok(())
    }

    fn turn(&mut self, now: Now, outbox: &mut Outbox) -> Result<(), Halt> {
        self.0.turn(now, outbox);
        Ok(())
    }

    fn wake_at(&self) -> Duration {
        self.0.wake_at()
    }

    fn layout(&self) -> Option<&Layout> {
        Some(self.0.caller().layout())
    }

    fn is_drained(&self) -> bool {
        true
    }
}

/// Keeps links to all nodes while `work` runs. That may wait only through its caller.
pub fn visit(
    flags: &AdminFlags,
    work: impl AsyncFnOnce(Cluster, Caller) -> Result<()> + 'static,
) -> Result<()> {
    let (cluster, me) = (Cluster::read(&flags.config)?, random_node());
    let membership = cluster.membership(me, &flags.name)?;
    process::run(&mut Builder::new_current_thread(), async move {
        let (clock, (finish, finished)) = (Clock::start(), oneshot::channel());
        let endpoint =
            Endpoint::new(roles::setup(me, &cluster.layout, cluster.policy), clock.now());
        let caller = endpoint.caller().clone();
        endpoint.caller().spawn(async move { drop(finish.send(work(cluster, caller).await)) });
        let host =
            Host::new(clock, me, Visitor(endpoint)).with_links(Links::start(membership, None));
        let mut outcome = None;
        host.run(async { outcome = finished.await.ok() }).await.map_err(|cause| anyhow!(cause))?;
        outcome.context("the command was cut short")?
    })
}

/// What the nodes say at about one moment.
pub struct Survey {
    pub layout: Layout,
    /// The nodes that answer.
    pub up: BTreeSet<NodeId>,
    pub statuses: BTreeMap<NodeId, NodeStatus>,
}

impl Survey {
    pub async fn take(caller: &Caller) -> Survey {
        let layout = caller.fresh().layout().clone();
        let answers = join_all(layout.storage_nodes().into_iter().map(async |node| {
            match caller.call(node, Request::Status, caller.now(), SURVEY_TIMEOUT).await {
                Ok(Reply::Status(status)) => Some((node, status)),
                _ => None,
            }
        }));
        let statuses: BTreeMap<_, _> = answers.await.into_iter().flatten().collect();
        let coordinators = layout.coordinators().into_iter().filter(|&id| caller.takes_work(id));
        Survey { up: statuses.keys().copied().chain(coordinators).collect(), layout, statuses }
    }

    /// Gives links `patience` to come up, and the newest layout to arrive.
    pub async fn first(caller: &Caller, patience: Duration) -> Survey {
        let deadline = caller.now() + patience;
        loop {
            let survey = Survey::take(caller).await;
            let is_current =
                survey.statuses.values().all(|it| it.layout_version <= survey.layout.version);
            if is_current && survey.silent().is_empty() || caller.now() >= deadline {
                return survey;
            }
            caller.news(INTERVAL).await;
        }
    }

    /// The names of the nodes that do not answer.
    pub fn silent(&self) -> Vec<&str> {
        let silent = self.layout.nodes.iter().filter(|(id, _)| !self.up.contains(id));
        silent.map(|(_, node)| node.name.as_str()).collect()
    }

    pub fn name(&self, node: NodeId) -> String {
        self.layout
            .nodes
            .get(&node)
            .map_or_else(|| format!("node {}", node.0), |it| it.name.clone())
    }

    pub fn replica(&self, node: NodeId, partition: PartitionId) -> Option<&ReplicaStatus> {
        let replicas = &self.statuses.get(&node)?.replicas;
        replicas.get(replicas.binary_search_by_key(&partition, |it| it.partition).ok()?)
    }

    pub fn replicas(
        &self,
        partition: PartitionId,
    ) -> impl Iterator<Item = (NodeId, &ReplicaStatus)> {
        self.statuses.keys().filter_map(move |&node| Some((node, self.replica(node, partition)?)))
    }

    pub fn leader(&self, partition: PartitionId) -> Option<(NodeId, &ReplicaStatus)> {
        self.replicas(partition).filter(|(_, it)| it.leads).max_by_key(|(_, it)| it.term)
    }
}

pub fn label(partition: PartitionId) -> String {
    if partition == PartitionId::CATALOG { "catalog".into() } else { partition.0.to_string() }
}

/// Says "every partition", or which.
pub fn partitions(labels: &[String], of: usize) -> String {
    match labels {
        _ if labels.len() == of => "every partition".into(),
        [one] => format!("partition {one}"),
        _ => format!("partitions {}", labels.join(", ")),
    }
}
