//! The loop that drives a process's services, as the real host does: take in all that is ready,
//! turn until the services have nothing more to tell each other, send, and only then sync.
//!
//! A sync takes time, during which the process works on and may die.

use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::task::{Context, Waker};
use std::time::Duration;

use sextant_protocol::{Event, Halt, Message, Now, Outbox};

use super::process::{Death, Guest, Life};
use super::steps::Steps;
use super::{Cluster, Happening, Pid};
use crate::chance::{Chance, us};

/// Services that keep answering each other must still let the time move on.
const ROUNDS_PER_PASS: usize = 64;

impl Guest {
    fn handle(&mut self, now: Now, event: Event) -> Result<(), Halt> {
        self.is_stirred = true;
        self.server.service().handle(now, event)
    }
}

impl Life {
    /// When there is next something to do, on the process's own scale of time.
    fn due(&mut self) -> Duration {
        let due = self.guests.iter_mut().map(|guest| {
            let has_work = !self.inbox.is_empty() || guest.is_stirred;
            if has_work { Duration::ZERO } else { guest.server.service().wake_at() }
        });
        due.min().unwrap_or(Duration::MAX)
    }

    fn take_in(&mut self, now: Now) -> Result<(), Halt> {
        self.inbox.drain(..).try_for_each(|event| match event {
            Event::Drain => self.guests.iter_mut().try_for_each(|it| it.handle(now, Event::Drain)),
            event => self.guests[0].handle(now, event),
        })
    }

    pub(super) fn end_sync(&mut self) -> Result<(), Halt> {
        let mut context = Context::from_waker(Waker::noop());
        for guest in &mut self.guests {
            guest.is_stirred |= guest.server.service().poll_sync(&mut context)?.is_ready();
        }
        Ok(())
    }

    fn settle(&mut self, now: Now, steps: &mut Steps) -> Result<(), Halt> {
        for guest in &mut self.guests {
            guest.is_stirred = guest.is_stirred || guest.server.service().wake_at() <= now.elapsed;
        }
        let mut outbox = Outbox::new();
        for _ in 0..ROUNDS_PER_PASS {
            let Some(guest) = self.guests.iter_mut().find(|guest| guest.is_stirred) else { break };
            guest.is_stirred = false;
            guest.server.service().turn(now, &mut outbox)?;
            let from = guest.id;
            for (to, message) in outbox.drain(..) {
                steps.note(&message);
                match self.guests.iter_mut().find(|guest| guest.id == to) {
                    Some(guest) => guest.handle(now, Event::Message { from, message })?,
                    None => self.unsent.push((to, message)),
                }
            }
        }
        Ok(())
    }
}

impl Cluster {
    pub(super) fn tell(&mut self, pid: Pid, event: Event) {
        if self.trace.is_some() {
            self.note(format_args!("{pid:?} <- {}", Shown(&event)));
        }
        if let Some(life) = &mut self.processes[pid.0].life {
            life.inbox.push(event);
            self.rouse(pid, self.now);
        }
    }

    /// Sees to it that the process wakes at `at`, or as soon after that as it can.
    pub(super) fn rouse(&mut self, pid: Pid, at: Duration) {
        let Some(life) = &mut self.processes[pid.0].life else { return };
        let at = at.max(life.busy_until).max(self.now);
        if at < life.wake_at {
            life.wake_at = at;
            self.plan(at, Happening::Wake(pid));
        }
    }

    pub(super) fn wake(&mut self, pid: Pid) {
        let process = &mut self.processes[pid.0];
        let now = process.reads_clock(self.now);
        let Some(life) = process.life.as_mut().filter(|life| life.wake_at == self.now) else {
            return;
        };
        life.wake_at = Duration::MAX;
        if life.paused_since.is_some() {
            return;
        }
        process.drive.0.borrow_mut().now = self.now;
        let has_synced = life.sync_ends_at.take_if(|at| *at <= self.now).is_some();
        let synced = if has_synced { life.end_sync() } else { Ok(()) };
        let mut steps = Steps::default();
        if let Err(halt) =
            synced.and_then(|()| life.take_in(now)).and_then(|()| life.settle(now, &mut steps))
        {
            return self.halt(pid, &halt);
        }

        if life.guests.iter_mut().any(|guest| guest.server.service().begin_sync()) {
            let latency = self.config.disk_latency + process.drive.0.borrow().extra_sync_time;
            life.sync_ends_at = Some(self.now + self.random.around(latency));
        }
        life.busy_until = self.now + us(10);
        let due = (self.now - now.elapsed).saturating_add(life.due());
        let due = due.min(life.sync_ends_at.unwrap_or(Duration::MAX));
        let has_drained = life.is_draining
            && life.inbox.is_empty()
            && life.guests.iter_mut().all(|guest| guest.server.service().is_drained());
        let speaks = (life.unsent.iter())
            .any(|(_, message)| matches!(message, Message::Request { .. } | Message::Reply { .. }));
        if speaks && life.will_pause {
            life.paused_since = Some(self.now);
            return;
        }
        if speaks {
            self.check_quorums(pid);
        }
        self.observe(pid, steps);
        self.send(pid);
        match has_drained {
            true => self.end(pid, Death::Killed),
            false => self.rouse(pid, due),
        }
    }

    /// Whatever a leader counts as committed must be on the disks of most of its group. No history
    /// could show a breach: three of six would still meet every quorum of four that elects.
    fn check_quorums(&mut self, pid: Pid) {
        let Some(storage) = self.storage(pid) else { return };
        for replica in storage.replicas().status().into_iter().filter(|replica| replica.leads) {
            let has_it =
                |&pid: &Pid| self.platter(pid).last_index(replica.group) >= replica.committed;
            let (holders, group) = (self.pids().filter(has_it).count(), replica.group.0);
            if 2 * (holders + self.wipes) <= replica.voters.len() {
                let entry = replica.committed;
                return self.violate(format!(
                    "{pid:?} counts entry {entry} of partition {group} as committed, but only \
                     {holders} disks have it"
                ));
            }
        }
    }
}

/// An event as a line of the trace. Raft's packets are opaque, so a digest stands for each.
struct Shown<'a>(&'a Event);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Event::Message { from, message: Message::Replication(packet) } => {
                let mut digest = DefaultHasher::new();
                digest.write(packet);
                write!(f, "{} Replication({:x})", from.0, digest.finish())
            }
            Event::Message { from, message } => write!(f, "{} {message:?}", from.0),
            Event::Client(call) => write!(f, "{:?}", call.operation),
            event => write!(f, "{event:?}"),
        }
    }
}
