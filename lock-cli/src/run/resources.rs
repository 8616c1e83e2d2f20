//! Getting threads, processes and descriptors, of which the system may have none to spare.

use std::io::{self, PipeReader, PipeWriter};
use std::thread;

use nix::errno::Errno;
use nix::unistd::Pid;

use super::sys;
use crate::exit::{self, Failure};

/// Unlike `thread::spawn`, it does not panic.
pub(super) fn spawn_thread(work: impl FnOnce() + Send + 'static) -> Result<(), Failure> {
    let spawned = thread::Builder::new().spawn(work);
    spawned.map(drop).map_err(|error| cannot("start a thread", &error))
}

/// See [`sys::fork`].
pub(super) fn fork() -> Result<Option<Pid>, Failure> {
    sys::fork().map_err(|error| cannot("start a process", &error))
}

pub(super) fn pipe() -> Result<(PipeReader, PipeWriter), Failure> {
    io::pipe().map_err(|error| cannot("open a pipe", &error))
}

pub(super) fn cannot(action: &str, error: &io::Error) -> Failure {
    let cause = shortage(error).unwrap_or_else(|| error.to_string());
    Failure::new(exit::SYSTEM, format!("cannot {action}: {cause}"))
}

/// `error` with the limit behind it, if it means that the system has run out of something.
pub(super) fn shortage(error: &io::Error) -> Option<String> {
    let limit = match Errno::from_raw(error.raw_os_error()?) {
        Errno::EAGAIN => {
            "the limit on processes and threads is reached (ulimit -u, or a cgroup's pids.max), \
             or memory is short"
        }
        Errno::EMFILE => "the limit on descriptors is reached (ulimit -n)",
        Errno::ENFILE => "the host's limit on descriptors is reached",
        Errno::ENOMEM => "memory is short",
        _ => return None,
    };
    Some(format!("{error}; {limit}"))
}
