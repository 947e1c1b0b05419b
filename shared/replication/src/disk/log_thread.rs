//! Writes the log on a thread of its own, so that a node goes on serving while its disk works.

use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures::channel::oneshot;

use super::engine_log::EngineLog;
use crate::{Change, Entry, Fault, GroupId, Log, Writing};

/// A small write to a quick disk is made on the spot. It holds nothing up for long, and two more
/// wake-ups would add a third to the time of a lone request.
const SMALL_WRITE_BYTES: usize = 8 << 10;
const QUICK_WRITE: Duration = Duration::from_micros(400);

type Order = (Vec<Change>, oneshot::Sender<Result<(), Fault>>);

pub(super) struct LogThread {
    /// A read waits for the write that is under way, since direct writes and cached reads of one
    /// file must not overlap. Only a member that has fallen behind causes reads.
    log: Arc<Mutex<EngineLog>>,
    orders: Option<mpsc::SyncSender<Order>>,
    writer: Option<JoinHandle<()>>,
    is_replacement: bool,
}

fn stopped() -> Fault {
    Fault::Disk("the log's thread has stopped".into())
}

fn lock(log: &Mutex<EngineLog>) -> Result<MutexGuard<'_, EngineLog>, Fault> {
    log.lock().map_err(|_| stopped())
}

impl LogThread {
    pub fn start(log: EngineLog) -> Result<LogThread, Fault> {
        let (is_replacement, log) = (log.is_replacement(), Arc::new(Mutex::new(log)));
        let (orders, inbox) = mpsc::sync_channel::<Order>(1);
        let theirs = log.clone();
        let work = move || {
            for (changes, result) in inbox {
                // Nobody listens if the node is stopping.
                let _ = result.send(lock(&theirs).and_then(|mut log| log.write(changes)));
            }
        };
        let writer = thread::Builder::new().name("log".into()).spawn(work);
        let writer = writer.map_err(Fault::while_trying("start the log's thread"))?;
        Ok(LogThread { log, orders: Some(orders), writer: Some(writer), is_replacement })
    }
}

impl Log for LogThread {
    fn is_replacement(&self) -> bool {
        self.is_replacement
    }

    fn state(&self, group: GroupId) -> Result<Option<Vec<u8>>, Fault> {
        Ok(lock(&self.log)?.state(group))
    }

    fn read(&self, group: GroupId, low: u64, high: u64) -> Result<Vec<Entry>, Fault> {
        lock(&self.log)?.read(group, low, high)
    }

    fn write(&mut self, changes: Vec<Change>) -> Writing {
        let entries = changes.iter().flat_map(|change| &change.entries);
        if entries.map(|entry| entry.data.len()).sum::<usize>() <= SMALL_WRITE_BYTES
            && let Ok(mut log) = lock(&self.log)
            && log.write_time < QUICK_WRITE
        {
            return Box::pin(std::future::ready(log.write(changes)));
        }
        let (sender, result) = oneshot::channel();
        // An order that the thread will never take is dropped, which cancels its result.
        let _ = self.orders.as_ref().map(|orders| orders.send((changes, sender)));
        Box::pin(async { result.await.unwrap_or_else(|_| Err(stopped())) })
    }
}

impl Drop for LogThread {
    fn drop(&mut self) {
        self.orders = None;
        // A panic there has been reported already.
        let _ = self.writer.take().map(JoinHandle::join);
    }
}
