//! An idle process that leads the job's group, so that the command does not.
//!
//! A group's leader may not start a session, so `setsid JOB` would fork, and exit with 0 at once.
//! The leader stays for as long as the command does, because an interactive shell returns to the
//! group that it started in.

use std::io::{self, PipeReader, PipeWriter};
use std::process;

use nix::sys::signal::{SigSet, Signal::SIGKILL, kill, killpg};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, setpgid};

use super::title;

/// The watchdog's handle on the leader. Dropping it ends the leader, and spares the group.
pub(super) struct GroupLeader {
    pub(super) pid: Pid,
    /// Once it has been reaped, its id may be another process's.
    reaped: bool,
    /// Nothing is written to it. It closes when the watchdog dies.
    _pipe: PipeWriter,
}

impl GroupLeader {
    /// Gives `child`, which runs [`lead`] with the other end of `pipe`, a group of its own.
    pub(super) fn new(child: Pid, pipe: PipeWriter) -> io::Result<Self> {
        let leader = Self { pid: child, reaped: false, _pipe: pipe };
        setpgid(child, child)?;
        Ok(leader)
    }

    /// Ends it, without waiting for that.
    pub(super) fn dismiss(&self) {
        if !self.reaped {
            let _ = kill(self.pid, SIGKILL);
        }
    }

    pub(super) fn note_reaped(&mut self) {
        self.reaped = true;
    }
}

impl Drop for GroupLeader {
    fn drop(&mut self) {
        self.dismiss();
        if !self.reaped {
            let _ = waitpid(self.pid, None);
        }
    }
}

/// The leader's whole life. If the watchdog dies, nothing may be left to stop the job in time, so
/// it kills the group.
pub(super) fn lead(mut pipe: PipeReader) -> ! {
    // The signals that its group gets are meant for the job.
    let _ = SigSet::all().thread_block();
    title::set(c"lock-group");
    let _ = io::copy(&mut pipe, &mut io::sink());
    let _ = killpg(Pid::this(), SIGKILL);
    process::exit(0)
}
