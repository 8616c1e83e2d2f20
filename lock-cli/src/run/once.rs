//! Ends a `run --once` whose command has exited with 0. The status is 0 only if Redis has the mark.

use nix::sys::signal::Signal;
use redis_synchronized::{ErrorKind, Guard};

use crate::exit::{self, Failure, Outcome};

pub(super) fn conclude(guard: Guard, asked_to_end: Option<Signal>) -> Outcome {
    // A job that shuts down cleanly on a signal has not thereby done its work.
    if let Some(signal) = asked_to_end {
        guard.unlock()?;
        let message = format!(
            "the job exited with 0 after {signal} had asked it to end, so it is not marked as done"
        );
        return Err(Failure::new(exit::by_signal(signal as i32), message));
    }
    match guard.mark_done() {
        Ok(()) => Ok(exit::OK),
        Err(error) if error.kind() == ErrorKind::Lost => {
            let message = format!("the job has succeeded, but may run again: {error}");
            Err(Failure::new(exit::LOST, message))
        }
        // Its own message says that the job may run again.
        Err(error) => Err(error.into()),
    }
}
