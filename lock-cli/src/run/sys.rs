//! The three calls that have no safe wrapper.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::unistd::{self, ForkResult, Pid};

use super::terminal::Terminal;

/// Gives the child's id to the parent, and `None` to the child. Call it before any thread starts.
pub(super) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the process has one thread, so the child inherits no lock that is held.
    Ok(match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Sets whether `signal` is ignored, and tells whether it was.
pub(super) fn set_ignored(signal: Signal, ignored: bool) -> io::Result<bool> {
    let action = match ignored {
        true => SigHandler::SigIgn,
        false => SigHandler::SigDfl,
    };
    // SAFETY: neither action is a function, and the previous one is never called.
    let previous = unsafe { signal::signal(signal, action) }?;
    Ok(matches!(previous, SigHandler::SigIgn))
}

/// Starts `command` in `group`, with signal mask `mask`. With a `terminal`, the group
/// is in its foreground from the first instruction.
pub(super) fn spawn(
    command: &mut Command,
    group: Pid,
    mask: SigSet,
    terminal: Option<Terminal>,
) -> io::Result<Child> {
    let prepare = move || {
        // For when the wrapper and the watchdog are killed together.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        if let Some(terminal) = &terminal {
            terminal.lend(group);
        }
        Ok(mask.thread_set_mask()?)
    };
    // SAFETY: `prepare` only makes system calls. It allocates nothing and takes no lock.
    unsafe { command.process_group(group.as_raw()).pre_exec(prepare) }.spawn()
}
