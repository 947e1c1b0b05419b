//! A task whose outcome a state machine picks up in a later turn.

use futures::channel::oneshot;

use crate::Caller;

/// Dropping it does not stop the task.
pub struct Job<T>(oneshot::Receiver<T>);

impl<T> Job<T> {
    /// Some once, when the task has ended.
    pub fn outcome(&mut self) -> Option<T> {
        self.0.try_recv().ok().flatten()
    }
}

impl Caller {
    pub fn job<T: 'static>(&self, work: impl AsyncFnOnce(Caller) -> T + 'static) -> Job<T> {
        let ((report, outcome), caller) = (oneshot::channel(), self.clone());
        self.spawn(async move {
            let _ = report.send(work(caller).await);
        });
        Job(outcome)
    }
}
