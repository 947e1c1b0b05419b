//! The loop that drives services.
//!
//! The host is one task. Each time it is woken it makes one pass: it gathers all that is ready,
//! turns its services until they have nothing more to tell each other, writes to its links, and only
//! then begins a sync, so that peers work on a batch while this node's disk does. Passes go on
//! during a sync, and all that they accept shares the next. That is the whole of group commit, and
//! it needs no timer.
//!
//! Spawn the host as a task of a single-threaded runtime. It then runs after all the connections
//! that one wake-up made readable, and sees their requests as one batch.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use sextant_protocol::{ClientCall, Event, Halt, NodeId, Now, Outbox, Service};
use tokio::sync::mpsc;
use tokio::time::Sleep;

use crate::links::{Links, TICK};

/// Longer than a request may take, and shorter than the 10 s after which Docker kills a process.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(8);
const CALLS_PER_PASS: usize = 1024;
/// Services that keep answering each other must still let the sockets be read.
const ROUNDS_PER_PASS: usize = 64;

/// The real time, counted from the clock's making.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: Instant,
}

#[expect(clippy::disallowed_methods, reason = "this is the clock that services are handed")]
impl Clock {
    pub fn start() -> Clock {
        Clock { started: Instant::now() }
    }

    pub fn now(&self) -> Now {
        let wall = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Now { elapsed: self.started.elapsed(), wall_micros: wall.as_micros() as u64 }
    }
}

struct Guest {
    id: NodeId,
    service: Box<dyn Service>,
    /// Whether something has happened to it since its last turn.
    stirred: bool,
}

impl Guest {
    fn handle(&mut self, now: Now, event: Event) -> Result<(), Halt> {
        self.stirred = true;
        self.service.handle(now, event)
    }

    fn poll_sync(&mut self, context: &mut Context<'_>) -> Result<(), Halt> {
        self.stirred |= self.service.poll_sync(context)?.is_ready();
        Ok(())
    }
}

pub struct Host {
    clock: Clock,
    /// The first is the one that links and clients talk to.
    guests: Vec<Guest>,
    links: Option<Links>,
    calls: Option<mpsc::Receiver<ClientCall>>,
    /// Events that the first guest is yet to be told.
    events: Vec<Event>,
    outbox: Outbox,
    next_tick: Duration,
}

impl Host {
    pub fn new(clock: Clock, id: NodeId, service: impl Service + 'static) -> Host {
        Host {
            clock,
            guests: vec![Guest { id, service: Box::new(service), stirred: true }],
            links: None,
            calls: None,
            events: Vec::new(),
            outbox: Outbox::new(),
            next_tick: Duration::ZERO,
        }
    }

    /// Adds a service that talks only to the others of this host.
    pub fn with_service(mut self, id: NodeId, service: impl Service + 'static) -> Host {
        self.guests.push(Guest { id, service: Box::new(service), stirred: true });
        self
    }

    pub fn with_links(self, links: Links) -> Host {
        Host { links: Some(links), ..self }
    }

    pub fn with_calls(self, calls: mpsc::Receiver<ClientCall>) -> Host {
        Host { calls: Some(calls), ..self }
    }

    /// Runs until `stop` has come and the services have drained, or until one of them halts.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), Halt> {
        let ids: Vec<NodeId> = self.guests.iter().map(|guest| guest.id).collect();
        let now = self.clock.now();
        for guest in &mut self.guests {
            let me = guest.id;
            for &other in ids.iter().filter(|&&other| other != me) {
                guest.handle(now, Event::Up(other))?;
            }
        }
        tokio::select! {
            biased;
            () = stop => {}
            halted = self.run_until(|_| false) => return halted,
        }

        let now = self.clock.now();
        self.guests.iter_mut().try_for_each(|guest| guest.handle(now, Event::Drain))?;
        let drained =
            self.run_until(|guests| guests.iter().all(|guest| guest.service.is_drained()));
        match tokio::time::timeout(DRAIN_TIMEOUT, drained).await {
            Ok(outcome) => outcome?,
            Err(_) => tracing::warn!("stopping with work that could not be handed over"),
        }
        if let Some(links) = self.links {
            links.close().await;
        }
        Ok(())
    }

    async fn run_until(&mut self, done: impl Fn(&[Guest]) -> bool) -> Result<(), Halt> {
        let mut alarm = pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            let pass = poll_fn(|context| {
                let more = self.pass(context)?;
                if more || done(&self.guests) || self.is_due(context, alarm.as_mut()) {
                    Poll::Ready(Ok::<(), Halt>(()))
                } else {
                    Poll::Pending
                }
            });
            // A pass bounds its own work, and tokio's budget would cut it off between two links.
            tokio::task::unconstrained(pass).await?;
            if done(&self.guests) {
                return Ok(());
            }
            // Unlike waking itself, this has the runtime look at the sockets first.
            tokio::task::yield_now().await;
        }
    }

    /// Says whether work is left over for another pass.
    fn pass(&mut self, context: &mut Context<'_>) -> Result<bool, Halt> {
        let mut more = self.gather(context);
        let now = self.clock.now();
        if let Some(links) = self.links.as_mut().filter(|_| now.elapsed >= self.next_tick) {
            links.tick(&mut self.events);
            self.next_tick = now.elapsed + TICK;
        }
        self.guests.iter_mut().try_for_each(|guest| guest.poll_sync(context))?;
        self.settle(context, now)?;
        for guest in &mut self.guests {
            if guest.service.begin_sync() {
                guest.poll_sync(context)?;
            }
            more |= guest.stirred;
        }
        Ok(more || !self.events.is_empty())
    }

    fn gather(&mut self, context: &mut Context<'_>) -> bool {
        let more =
            self.links.as_mut().is_some_and(|links| links.receive(context, &mut self.events));
        let Some(calls) = &mut self.calls else { return more };
        for _ in 0..CALLS_PER_PASS {
            let Poll::Ready(Some(call)) = calls.poll_recv(context) else { return more };
            self.events.push(Event::Client(Box::new(call)));
        }
        true
    }

    /// Turns each service that has something to do until none has, and then writes to the links.
    fn settle(&mut self, context: &mut Context<'_>, now: Now) -> Result<(), Halt> {
        self.events.drain(..).try_for_each(|event| self.guests[0].handle(now, event))?;
        for guest in &mut self.guests {
            guest.stirred = guest.stirred || guest.service.wake_at() <= now.elapsed;
        }
        for _ in 0..ROUNDS_PER_PASS {
            if !self.guests.iter().any(|guest| guest.stirred) {
                break;
            }
            (0..self.guests.len()).try_for_each(|index| self.turn(index, now))?;
        }
        if let Some(links) = &mut self.links {
            links.flush(context);
            if let Some(layout) = self.guests[0].service.layout() {
                links.follow(layout, &mut self.events);
            }
        }
        Ok(())
    }

    fn turn(&mut self, index: usize, now: Now) -> Result<(), Halt> {
        let guest = &mut self.guests[index];
        if !std::mem::take(&mut guest.stirred) {
            return Ok(());
        }
        guest.service.turn(now, &mut self.outbox)?;
        let from = guest.id;
        for (to, message) in self.outbox.drain(..) {
            if let Some(guest) = self.guests.iter_mut().find(|guest| guest.id == to) {
                guest.handle(now, Event::Message { from, message })?;
            } else if let (0, Some(links)) = (index, &mut self.links) {
                links.queue(to, &message, &mut self.events);
            }
        }
        Ok(())
    }

    /// Says whether a turn is due, and if not sees to it that the alarm rings by then. An alarm that
    /// is set too early is left alone: an idle pass is cheaper than moving it for every request.
    fn is_due(&self, context: &mut Context<'_>, mut alarm: Pin<&mut Sleep>) -> bool {
        let elapsed = self.clock.started.elapsed();
        let latest = if self.links.is_some() { self.next_tick } else { elapsed + 4 * TICK };
        let due = self.guests.iter().map(|guest| guest.service.wake_at()).fold(latest, Ord::min);
        if due <= elapsed {
            return true;
        }
        let deadline = (self.clock.started + due).into();
        if alarm.is_elapsed() || deadline < alarm.deadline() {
            alarm.as_mut().reset(deadline);
        }
        alarm.poll(context).is_ready()
    }
}
