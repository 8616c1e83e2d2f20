//! A running job, as the watchdog sees it: its deadline, its signals and its terminal.

use std::sync::mpsc::Receiver;
use std::time::Duration;

use nix::sys::signal::Signal::{
    self, SIGCONT, SIGINT, SIGKILL, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU,
};
use nix::sys::signal::killpg;
use nix::sys::termios::Termios;
use nix::unistd::Pid;
use rustix::process::WaitStatus;

use super::link::{EndReason, FromWatchdog, Lease, Link, ToWatchdog, now};
use super::process_tree::{self, AFTER_KILL, ProcessTree, Scope};
use super::signals::{ENDING, STOPPING};
use super::terminal::Terminal;
use crate::exit;

/// The longest sleep. Timers stop while the host is suspended, and a grandchild ends unannounced.
const MAX_SLEEP: Duration = Duration::from_millis(200);

/// How long before the end of the lease the job gets `SIGTERM`, and how long before it `SIGKILL`.
#[derive(Clone, Copy)]
pub(super) struct GracePeriods {
    pub(super) term: Duration,
    kill: Duration,
}

impl GracePeriods {
    /// A renewal is due with two thirds left. One that gets no answer is sent again with a little
    /// under a third left, so `term` comes after that.
    pub(super) fn new(Lease { length, .. }: Lease) -> Self {
        Self {
            term: (length / 4).min(Duration::from_secs(30)),
            kill: (length / 10).min(Duration::from_secs(1)),
        }
    }
}

/// What wakes the watchdog: a message, the end of the wrapper, or a change in a child.
pub(super) enum Event {
    ToWatchdog(ToWatchdog),
    WrapperGone,
    Child,
}

/// Whether the watchdog has begun to stop the job.
#[derive(Clone, Copy)]
enum Stage {
    Running,
    /// It has had `SIGTERM`. A renewal that comes after all does not take that back.
    Stopping {
        kill_at: Duration,
        overdue: bool,
    },
}

/// The user's command while it runs, with all that the watchdog needs to stop it in time.
pub(super) struct Job<'a> {
    leader: Pid,
    processes: ProcessTree,
    /// How the leader ended.
    status: Option<WaitStatus>,
    stage: Stage,
    deadline: Duration,
    grace: GracePeriods,
    asked_to_end: bool,
    asked_to_suspend: bool,
    terminal: &'a Terminal,
    /// The terminal's, from before the job had it.
    modes: Option<Termios>,
    link: &'a Link<FromWatchdog, ToWatchdog>,
}

impl<'a> Job<'a> {
    pub(super) fn new(
        leader: Pid,
        lease: Lease,
        terminal: &'a Terminal,
        modes: Option<Termios>,
        link: &'a Link<FromWatchdog, ToWatchdog>,
    ) -> Self {
        Self {
            leader,
            processes: ProcessTree::new(Some(leader)),
            status: None,
            stage: Stage::Running,
            deadline: lease.deadline,
            grace: GracePeriods::new(lease),
            asked_to_end: false,
            asked_to_suspend: false,
            terminal,
            modes,
            link,
        }
    }

    /// Returns once nothing of the job runs.
    pub(super) fn supervise(mut self, events: &Receiver<Event>) -> EndReason {
        loop {
            let has_children = process_tree::reap(|child, change| self.note(child, change));
            let scope = match self.stage {
                Stage::Running => Scope::Session,
                Stage::Stopping { .. } => Scope::All,
            };
            if let Some(status) = self.status {
                // Where orphans are adopted, no children means no descendants, with no search.
                let alone = cfg!(target_os = "linux") && !has_children;
                if alone || !self.processes.is_alive(scope) {
                    return self.finish(status);
                }
                // What a job leaves behind is waited for, unless the job was cut short.
                if self.asked_to_end || status.signaled() {
                    self.stop(false);
                }
            }
            let first = events.recv_timeout(self.enforce().min(MAX_SLEEP));
            for event in first.into_iter().chain(events.try_iter()) {
                match event {
                    Event::ToWatchdog(ToWatchdog::Lease(lease)) => {
                        (self.deadline, self.grace) = (lease.deadline, GracePeriods::new(lease));
                    }
                    Event::ToWatchdog(ToWatchdog::Signal(signal)) => self.relay(signal),
                    Event::WrapperGone => self.stop(true),
                    Event::ToWatchdog(ToWatchdog::Start { .. }) | Event::Child => {}
                }
            }
        }
    }

    /// Sends what the deadline calls for, and tells how long nothing more is due.
    fn enforce(&mut self) -> Duration {
        let term_at = self.deadline.saturating_sub(self.grace.term);
        let latest_kill = self.deadline.saturating_sub(self.grace.kill);
        if now() >= term_at {
            self.stop(true);
        }
        let due = match self.stage {
            Stage::Running => term_at,
            Stage::Stopping { kill_at, .. } if now() < kill_at.min(latest_kill) => {
                kill_at.min(latest_kill)
            }
            Stage::Stopping { .. } => {
                self.processes.signal_all(SIGKILL);
                return AFTER_KILL;
            }
        };
        due.saturating_sub(now())
    }

    fn stop(&mut self, overdue: bool) {
        let Stage::Running = self.stage else { return };
        let GracePeriods { term, kill } = self.grace;
        let kill_at = now() + (term - kill);
        self.stage = Stage::Stopping { kill_at, overdue };
        // Once the lock is gone, there is no time to clean up in.
        if now() + kill < self.deadline {
            self.processes.signal_all(SIGTERM);
            self.processes.signal_all(SIGCONT);
        }
    }

    pub(super) fn relay(&mut self, signal: i32) {
        let Ok(mut signal) = Signal::try_from(signal) else {
            return;
        };
        if signal == SIGCONT && self.terminal.is_for_job() {
            self.lend_terminal();
        } else if STOPPING.contains(&signal) {
            // Another command of the wrapper's pipeline wants the terminal.
            if signal != SIGTSTP && self.terminal.take_back(Some(self.leader)) {
                let _ = killpg(self.terminal.wrapper_group, SIGCONT);
                return;
            }
            (signal, self.asked_to_suspend) = (SIGTSTP, true);
        }
        self.processes.signal_group(signal);
        if ENDING.contains(&signal) {
            self.asked_to_end = true;
            self.processes.signal_group(SIGCONT);
        }
    }

    fn note(&mut self, child: Pid, change: WaitStatus) {
        if child != self.leader {
            return;
        }
        let Some(signal) = change.stopping_signal() else {
            self.status = Some(change);
            return;
        };
        let wants_terminal = matches!(signal.try_into(), Ok(SIGTTIN | SIGTTOU));
        if wants_terminal && self.terminal.is_ours() {
            self.lend_terminal();
            self.processes.signal_group(SIGCONT);
        } else if let Stage::Running = self.stage {
            let by_terminal = self.terminal.take_back(Some(self.leader)) || wants_terminal;
            if std::mem::take(&mut self.asked_to_suspend) || by_terminal {
                self.link.send(&FromWatchdog::Suspended { by_terminal });
            }
        }
    }

    fn lend_terminal(&mut self) {
        self.modes = self.modes.take().or_else(|| self.terminal.modes());
        self.terminal.lend(self.leader);
    }

    fn finish(self, status: WaitStatus) -> EndReason {
        let by_terminal = self.terminal.take_back(Some(self.leader));
        // A shell does this for a job that was killed, but it sees only the wrapper, which exits.
        if let Some(modes) = self.modes.filter(|_| by_terminal && status.signaled()) {
            self.terminal.set_modes(&modes);
        }
        match (self.stage, status.terminating_signal()) {
            (Stage::Stopping { overdue: true, .. }, _) => EndReason::Overdue,
            (_, Some(signal)) if signal == SIGINT as i32 => {
                EndReason::Interrupted { by_terminal: by_terminal && !self.asked_to_end }
            }
            (_, Some(signal)) => EndReason::Exited(exit::by_signal(signal)),
            (_, None) => EndReason::Exited(status.exit_status().unwrap_or_default() as u8),
        }
    }
}
