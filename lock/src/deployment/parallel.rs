//! Asks several servers at the same time, so that a silent one holds up no other.

use crate::base::Error;
use crate::sys::sync::mpsc;
use crate::sys::{Background, BootInstant};

/// Runs each of `jobs` on a thread of its own, and gives their results in order. A job that is not
/// done by `deadline`, as one may not be that looks up a host name, is left to finish by itself.
///
/// Held locks depend on these jobs. So where no thread can be had, they run here, one after another.
pub(super) fn in_parallel<T: Send + 'static, Job: FnOnce() -> T + Send + 'static>(
    jobs: impl IntoIterator<Item = Job>,
    deadline: BootInstant,
) -> Vec<Result<T, Error>> {
    let start = |job: Job| {
        let (sender, receiver) = mpsc::channel();
        Background::Worker.spawn_or_run(move || drop(sender.send(job())));
        receiver
    };
    let started: Vec<_> = jobs.into_iter().map(start).collect();
    let finish = |receiver: mpsc::Receiver<T>| {
        receiver
            .recv_timeout(deadline.remaining())
            .map_err(|_| Error::unavailable("no answer from Redis"))
    };
    started.into_iter().map(finish).collect()
}
