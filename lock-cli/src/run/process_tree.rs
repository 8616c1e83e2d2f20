//! The processes of a job: its group and, on Linux, the descendants that have left the group, as
//! `timeout` and the jobs of a shell do.

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, WaitStatus, wait};

/// How soon to look again for processes that were sent `SIGKILL`.
pub(super) const AFTER_KILL: Duration = Duration::from_millis(5);

/// Which descendants count as part of the job.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    /// Those in this session, which leaves out daemons.
    Session,
    /// Daemons too.
    All,
}

/// A job's process group and this process's other descendants, to signal or wait for as one.
pub(super) struct ProcessTree {
    /// Forgotten once empty, because its number can then be used again.
    group: Option<Pid>,
}

impl ProcessTree {
    pub(super) fn new(group: Option<Pid>) -> Self {
        Self { group }
    }

    pub(super) fn signal_group(&self, signal: Signal) {
        if let Some(group) = self.group {
            let _ = killpg(group, signal);
        }
    }

    /// Signals whole groups, which a fork cannot escape.
    pub(super) fn signal_all(&self, signal: Signal) {
        self.signal_group(signal);
        for group in descendant_groups(Scope::All) {
            if Some(group) != self.group {
                let _ = killpg(group, signal);
            }
        }
    }

    pub(super) fn is_alive(&mut self, scope: Scope) -> bool {
        self.group.take_if(|group| killpg(*group, None) == Err(Errno::ESRCH));
        // A look can miss a process that forks and exits meanwhile, so it takes two to be sure.
        self.group.is_some() || (0..2).any(|_| !descendant_groups(scope).is_empty())
    }

    pub(super) fn kill(mut self) {
        while self.is_alive(Scope::All) {
            self.signal_all(Signal::SIGKILL);
            thread::sleep(AFTER_KILL);
            reap(|_, _| ());
        }
    }
}

/// Collects what has become of this process's children. Returns whether it has any left.
pub(super) fn reap(mut note: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        // The `wait` of `nix` loses the status of a child that a real-time signal killed.
        match wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            Ok(Some((child, change))) => note(Pid::from_raw(child.as_raw_pid()), change),
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// Makes this process the parent of its descendants' orphans, so that none drops out of sight.
pub(super) fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

/// The groups of this process's descendants, without its own.
#[cfg(target_os = "linux")]
fn descendant_groups(scope: Scope) -> HashSet<Pid> {
    let processes = procfs::process::all_processes().into_iter().flatten();
    let mut others: Vec<_> = processes.filter_map(|it| it.ok()?.stat().ok()).collect();
    let Some(this) = others.extract_if(.., |it| it.pid == Pid::this().as_raw()).next() else {
        return HashSet::new();
    };
    let (mut parents, mut groups) = (vec![this.pid], HashSet::new());
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |it| it.ppid == parent) {
            parents.push(child.pid);
            if child.pgrp != this.pgrp && (scope == Scope::All || child.session == this.session) {
                groups.insert(Pid::from_raw(child.pgrp));
            }
        }
    }
    groups
}

#[cfg(not(target_os = "linux"))]
fn descendant_groups(_: Scope) -> HashSet<Pid> {
    HashSet::new()
}
