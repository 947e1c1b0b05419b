//! The steps of a move or a split. They last a few milliseconds, so a fault that struck at random
//! would seldom meet one. A tripwire tells it when and where.

use futures::channel::oneshot;
use sextant_protocol::{Message, PartitionRequest, Reply, Request, Service};
use sextant_replication::Status;

use super::{Cluster, Pid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    LearnerAdded,
    SnapshotUnderWay,
    VotersChanging,
    SplitOrdered,
    SplitCopying,
    SplitHandingOff,
    SplitBorn,
}

impl Step {
    pub const OF_A_MOVE: [Step; 3] =
        [Step::LearnerAdded, Step::SnapshotUnderWay, Step::VotersChanging];
    pub const OF_A_SPLIT: [Step; 4] =
        [Step::SplitOrdered, Step::SplitCopying, Step::SplitHandingOff, Step::SplitBorn];

    /// How a crash at this step is counted.
    pub fn crashes(self) -> &'static str {
        match self {
            Step::LearnerAdded => "crashes as a learner is added",
            Step::SnapshotUnderWay => "crashes as a replica is rebuilt",
            Step::VotersChanging => "crashes as voters change",
            Step::SplitOrdered => "crashes as a split is ordered",
            Step::SplitCopying => "crashes as a split copies",
            Step::SplitHandingOff => "crashes as a split hands off",
            Step::SplitBorn => "crashes as a partition is born",
        }
    }

    fn shows_in(self, replica: &Status) -> bool {
        match self {
            Step::LearnerAdded => !replica.learners.is_empty(),
            Step::SnapshotUnderWay => replica.receiving_snapshot && replica.term > 0,
            Step::VotersChanging => !replica.outgoing.is_empty(),
            _ => false,
        }
    }

    fn of(message: &Message) -> Option<Step> {
        match message {
            Message::Request { request: Request::Partition(_, request), .. } => match request {
                PartitionRequest::Split(_) => Some(Step::SplitOrdered),
                PartitionRequest::Fill(fill) if fill.bequest.is_none() => Some(Step::SplitCopying),
                PartitionRequest::Fill(_) => Some(Step::SplitHandingOff),
                _ => None,
            },
            Message::Reply { reply: Ok(Reply::Inherited(_)), .. } => Some(Step::SplitBorn),
            _ => None,
        }
    }
}

/// The steps that a process's own messages have shown, including those that it sends to itself.
#[derive(Default)]
pub(super) struct Steps(Vec<Step>);

impl Steps {
    pub fn note(&mut self, message: &Message) {
        self.0.extend(Step::of(message));
    }
}

impl Cluster {
    /// Names the next process that takes the step.
    pub(crate) fn tripwire(&mut self, step: Step) -> oneshot::Receiver<Pid> {
        let (bell, alarm) = oneshot::channel();
        self.tripwires.push((step, bell));
        alarm
    }

    /// Takes note of what a process has just done.
    pub(super) fn observe(&mut self, pid: Pid, Steps(steps): Steps) {
        let layout = self.storage(pid).and_then(Service::layout);
        if let Some(newer) = layout.filter(|it| it.version > self.layout.version).cloned() {
            self.note(format_args!("{newer:?}"));
            self.layout = newer;
        }
        self.tripwires.retain(|(_, bell)| !bell.is_canceled());
        let Some(storage) = self.storage(pid).filter(|_| !self.tripwires.is_empty()) else {
            return;
        };
        let replicas = storage.replicas().status();
        let is_taken =
            |step: Step| steps.contains(&step) || replicas.iter().any(|it| step.shows_in(it));
        for (_, bell) in self.tripwires.extract_if(.., |(step, _)| is_taken(*step)) {
            let _ = bell.send(pid);
        }
    }
}
