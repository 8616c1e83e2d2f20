//! The processes of a job: its group and, on Linux, the descendants that have left the group, as
//! daemons, `timeout` and the jobs of a shell do.

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid, getpgrp};
use rustix::process::{WaitOptions, WaitStatus, wait};

#[cfg(target_os = "linux")]
use super::descendants::search;
use super::link::now;

/// How soon to look again for processes that were sent `SIGKILL`.
pub(super) const AFTER_KILL: Duration = Duration::from_millis(5);

/// The process groups that a job is known to have. Signals go to whole groups, which a fork cannot
/// escape.
pub(super) struct ProcessTree {
    groups: HashSet<Pid>,
}

impl ProcessTree {
    pub(super) fn new(group: Pid) -> Self {
        Self { groups: HashSet::from([group]) }
    }

    pub(super) fn add(&mut self, group: Pid) {
        self.groups.insert(group);
    }

    pub(super) fn contains(&self, group: Pid) -> bool {
        self.groups.contains(&group)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Drops and returns the groups that have ended, because their numbers can be used again.
    pub(super) fn forget_ended(&mut self) -> Vec<Pid> {
        self.groups.extract_if(|&group| has_ended(group)).collect()
    }

    /// Signals the known groups. It reads nothing, so nothing delays it.
    pub(super) fn signal(&self, signal: Signal) {
        for &group in &self.groups {
            let _ = killpg(group, signal);
        }
    }

    /// Adds the groups of this process's descendants, as many as are found before `deadline`.
    pub(super) fn discover(&mut self, deadline: Duration) {
        search_groups(deadline, |group| self.add(group));
    }

    /// Kills the known groups at once, and then each other group as soon as it is found.
    pub(super) fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        search_groups(Duration::MAX, |group| {
            if self.groups.insert(group) {
                let _ = killpg(group, Signal::SIGKILL);
            }
        });
    }

    pub(super) fn kill_and_wait(mut self) {
        // A search can miss a process whose parent exits meanwhile, so it takes two to be sure.
        let mut empty_searches = 0;
        while empty_searches < 2 {
            self.kill();
            empty_searches = if self.is_empty() { empty_searches + 1 } else { 0 };
            thread::sleep(AFTER_KILL);
            reap(|_, _| ());
            self.forget_ended();
        }
    }
}

pub(super) fn has_ended(group: Pid) -> bool {
    killpg(group, None) == Err(Errno::ESRCH)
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

/// Calls `found` with the group of each descendant, unless that is this process's own.
fn search_groups(deadline: Duration, mut found: impl FnMut(Pid)) {
    let own = getpgrp();
    let visit = |descendant| match getpgid(Some(descendant)) {
        Ok(group) if group != own => found(group),
        _ => {}
    };
    search(|| now() < deadline, visit);
}

#[cfg(not(target_os = "linux"))]
fn search(_has_time: impl Fn() -> bool, _found: impl FnMut(Pid)) {}
