//! Telling the catalog a wish, and watching it come true. `sextant split` is no more than that.
//!
//! The cluster does the work by itself, so a command that is interrupted harms nothing.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use sextant_calls::Caller;
use sextant_protocol::{
    CatalogReply, CatalogRequest, Layout, PartitionId, PartitionRequest, Refusal, Reply, Reshape,
    Standing,
};
use sextant_replication::Voter;

use crate::admin::{self, Survey};
use crate::command_line::SplitFlags;
use crate::process::print;

const PATIENCE: Duration = Duration::from_secs(10);
pub const WATCH_INTERVAL: Duration = Duration::from_millis(200);

/// Returns the layout that has the wish in it.
pub async fn wish(caller: &Caller, wish: Reshape) -> Result<Layout> {
    let request = PartitionRequest::Catalog(CatalogRequest::Reshape(wish));
    match caller.insist(PartitionId::CATALOG, &request, caller.now() + PATIENCE).await {
        Ok(Reply::Catalog(CatalogReply::Layout(layout))) => Ok(*layout),
        Ok(Reply::Catalog(CatalogReply::Unsafe(reason))) => bail!("refused: {reason}"),
        Err(Refusal::Overloaded) => bail!("a split or a move is under way; try again after it"),
        _ => bail!("the catalog has no leader in reach; `sextant status` says why"),
    }
}

/// A bar on a terminal. Elsewhere it only says whom it is waiting for.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Result<Progress> {
        let style = ProgressStyle::with_template("{bar:40} {pos}/{len} {elapsed} {wide_msg}")?;
        Ok(Progress(ProgressBar::new(0).with_style(style)))
    }

    pub fn show(&self, steps_left: usize, survey: &Survey) {
        let (bar, left) = (&self.0, steps_left as u64);
        let length = bar.length().unwrap_or(0).max(left);
        bar.set_length(length);
        bar.set_position(length - left);
        let message = match &survey.silent()[..] {
            [] => String::new(),
            names => format!("No answer from {}", names.join(", ")),
        };
        if bar.is_hidden() && !message.is_empty() && message != bar.message() {
            eprintln!("{message}");
        }
        bar.set_message(message);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// Replicas to move, splits to make and nodes to drop.
fn steps_left(survey: &Survey) -> usize {
    let layout = &survey.layout;
    let moves = layout.groups().map(|(partition, wanted)| {
        let Some((node, leader)) = survey.leader(partition) else { return 1 };
        let votes = |id: u64| leader.voters.iter().any(|&it| Voter::from(it).member().0 == id);
        let is_placed = leader.is_placed && survey.statuses[&node].layout_version == layout.version;
        wanted.iter().filter(|node| !votes(node.0)).count().max(usize::from(!is_placed))
    });
    let splits = (layout.wanted_partitions as usize).saturating_sub(layout.partitions().count());
    let leavers = layout.nodes.values().filter(|node| node.standing == Standing::Leaving);
    moves.sum::<usize>() + splits.max(layout.split.is_some().into()) + leavers.count()
}

/// Waits until the cluster has nothing left to do for a layout that is `wished` or later.
pub async fn watch(caller: &Caller, wished: &Layout) -> Result<Layout> {
    let progress = Progress::new()?;
    loop {
        let survey = Survey::take(caller).await;
        if survey.layout.version >= wished.version {
            match steps_left(&survey) {
                0 => return Ok(survey.layout),
                left => progress.show(left, &survey),
            }
        }
        caller.sleep(WATCH_INTERVAL).await;
    }
}

pub fn split(SplitFlags { to, partition, wish: flags }: SplitFlags) -> Result<()> {
    admin::visit(&flags.admin, async move |_, caller| {
        let asked = match partition.map(PartitionId) {
            Some(partition) => {
                let hashes = wish(&caller, Reshape::Show).await?.hashes(partition);
                let hashes =
                    hashes.with_context(|| format!("there is no partition {}", partition.0))?;
                Reshape::Split { partition, last_hash: *hashes.end() }
            }
            None => Reshape::SplitTo(to.unwrap_or_default()),
        };
        let wished = wish(&caller, asked).await?;
        if flags.no_wait {
            return print("The cluster has agreed. `sextant status` shows how far it is.");
        }
        let count = watch(&caller, &wished).await?.partitions().count();
        let merges = to.is_some_and(|to| count > to as usize);
        let note = if merges { " Partitions are never merged." } else { "" };
        print(&format!("The cluster has {count} partitions.{note}"))
    })
}
