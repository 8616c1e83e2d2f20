//! A running job, as the watchdog sees it: its deadline, its signals and its terminal.

use std::sync::mpsc::Receiver;
use std::time::Duration;

use nix::sys::signal::Signal::{self, SIGCONT, SIGINT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU};
use nix::sys::signal::killpg;
use nix::sys::termios::Termios;
use nix::unistd::{Pid, getpgid, getsid};
use rustix::process::WaitStatus;

use super::group_leader::GroupLeader;
use super::link::{EndReason, FromWatchdog, Lease, Link, ToWatchdog, now};
use super::process_tree::{self, AFTER_KILL, ProcessTree};
use super::signals::{ENDING, STOPPING};
use super::terminal::Terminal;
use crate::exit;

/// The longest sleep. Timers stop while the host is suspended, and a grandchild ends unannounced.
const MAX_SLEEP: Duration = Duration::from_millis(200);

/// The first sleep. Each is then as long as the job is old, since a command that leaves its group
/// mostly does so at once, and unannounced.
const MIN_SLEEP: Duration = Duration::from_millis(5);

/// How long processes may outlast the command before that is reported.
const REPORT_LEFTOVERS_AFTER: Duration = Duration::from_secs(1);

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

/// How long a job that is not cut short keeps the lock.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Until {
    CommandExits,
    AllExit,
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
    command: Pid,
    leader: GroupLeader,
    /// The leader's, until the command makes one of its own.
    group: Pid,
    processes: ProcessTree,
    /// How the command ended.
    status: Option<WaitStatus>,
    report_leftovers_at: Option<Duration>,
    stage: Stage,
    deadline: Duration,
    grace: GracePeriods,
    asked_to_end: bool,
    asked_to_suspend: bool,
    terminal: &'a Terminal,
    /// Whether a group of the job had the terminal when that group ended.
    ended_in_foreground: bool,
    /// The terminal's, from before the job had it.
    modes: Option<Termios>,
    link: &'a Link<FromWatchdog, ToWatchdog>,
}

impl<'a> Job<'a> {
    pub(super) fn new(
        command: Pid,
        leader: GroupLeader,
        lease: Lease,
        terminal: &'a Terminal,
        modes: Option<Termios>,
        link: &'a Link<FromWatchdog, ToWatchdog>,
    ) -> Self {
        Self {
            command,
            group: leader.pid,
            processes: ProcessTree::new(leader.pid),
            leader,
            status: None,
            report_leftovers_at: None,
            stage: Stage::Running,
            deadline: lease.deadline,
            grace: GracePeriods::new(lease),
            asked_to_end: false,
            asked_to_suspend: false,
            terminal,
            ended_in_foreground: false,
            modes,
            link,
        }
    }

    /// Returns once nothing of the job runs that should keep the lock.
    pub(super) fn supervise(mut self, events: &Receiver<Event>, until: Until) -> EndReason {
        let started = now();
        loop {
            self.follow_command();
            let has_children = process_tree::reap(|child, change| self.note(child, change));
            self.forget_ended_groups();
            if let Some(status) = self.status {
                // Where orphans are adopted, no children means no descendants, with no search.
                let all_ended =
                    !has_children && (cfg!(target_os = "linux") || self.processes.is_empty());
                if all_ended {
                    return self.finish(status);
                }
                if self.asked_to_end || status.signaled() {
                    self.stop(false);
                }
                if let Stage::Running = self.stage {
                    if until == Until::CommandExits {
                        return self.finish(status);
                    }
                    if self.report_leftovers_at.take_if(|at| now() >= *at).is_some() {
                        self.link.send(&FromWatchdog::LeftRunning);
                    }
                }
            }
            let longest = (now() - started).clamp(MIN_SLEEP, MAX_SLEEP);
            let first = events.recv_timeout(self.enforce().min(longest));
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
        let latest_kill = self.latest_kill();
        if now() >= term_at {
            self.stop(true);
        }
        let due = match self.stage {
            Stage::Running => term_at,
            Stage::Stopping { kill_at, .. } if now() < kill_at.min(latest_kill) => {
                kill_at.min(latest_kill)
            }
            Stage::Stopping { .. } => {
                self.processes.kill();
                return AFTER_KILL;
            }
        };
        due.saturating_sub(now())
    }

    fn latest_kill(&self) -> Duration {
        self.deadline.saturating_sub(self.grace.kill)
    }

    fn stop(&mut self, overdue: bool) {
        let Stage::Running = self.stage else { return };
        let GracePeriods { term, kill } = self.grace;
        let kill_at = now() + (term - kill);
        self.stage = Stage::Stopping { kill_at, overdue };
        // Once the lock is gone, there is no time to clean up in.
        let time_left = kill_at.min(self.latest_kill()).saturating_sub(now());
        if !time_left.is_zero() {
            // The search comes first, because it misses processes whose parents are exiting. It
            // gets a quarter of the time, so that however large the job is, `SIGKILL` is not late.
            self.processes.discover(now() + time_left / 4);
            self.signal(SIGTERM);
            self.signal(SIGCONT);
        }
    }

    fn signal(&mut self, signal: Signal) {
        self.follow_command();
        self.processes.signal(signal);
        // A command that was just leaving its group may have missed the signal.
        if self.follow_command() {
            let _ = killpg(self.group, signal);
        }
    }

    /// If the command has made a group of its own, as `timeout` and `setsid` do, signals and the
    /// terminal go there from now on. Returns whether that is news.
    fn follow_command(&mut self) -> bool {
        let command = self.command;
        if self.status.is_some() || self.group == command || getpgid(Some(command)) != Ok(command) {
            return false;
        }
        let had_terminal = self.terminal.foreground() == Some(self.group);
        self.group = command;
        self.processes.add(command);
        if had_terminal && getsid(Some(command)) == Ok(command) {
            // Another session cannot have this terminal, so Ctrl-C has to come by the wrapper.
            self.take_terminal_back();
        } else if had_terminal {
            // If it has tried to read in the meantime, that has stopped it.
            self.terminal.lend(command);
            let _ = killpg(command, SIGCONT);
        }
        true
    }

    /// Ctrl-C would reach nobody if the terminal stayed with such a group while others run on.
    fn forget_ended_groups(&mut self) {
        for group in self.processes.forget_ended() {
            if self.terminal.foreground() == Some(group) {
                self.ended_in_foreground = self.take_terminal_back();
            }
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
            if signal != SIGTSTP && self.take_terminal_back() {
                let _ = killpg(self.terminal.wrapper_group, SIGCONT);
                return;
            }
            (signal, self.asked_to_suspend) = (SIGTSTP, true);
        }
        self.signal(signal);
        if ENDING.contains(&signal) {
            self.asked_to_end = true;
            self.signal(SIGCONT);
        }
    }

    fn note(&mut self, child: Pid, change: WaitStatus) {
        if child == self.leader.pid && !change.stopped() {
            self.leader.note_reaped(change.exit_status());
        }
        if child != self.command {
            return;
        }
        let Some(signal) = change.stopping_signal() else {
            self.status = Some(change);
            self.report_leftovers_at = Some(now() + REPORT_LEFTOVERS_AFTER);
            self.leader.dismiss();
            return;
        };
        self.follow_command();
        let wants_terminal = matches!(signal.try_into(), Ok(SIGTTIN | SIGTTOU));
        if wants_terminal && self.terminal.is_ours() {
            self.lend_terminal();
            self.signal(SIGCONT);
        } else if let Stage::Running = self.stage {
            let by_terminal = self.take_terminal_back() || wants_terminal;
            if std::mem::take(&mut self.asked_to_suspend) || by_terminal {
                self.link.send(&FromWatchdog::Suspended { by_terminal });
            }
        }
    }

    fn lend_terminal(&mut self) {
        self.modes = self.modes.take().or_else(|| self.terminal.modes());
        self.terminal.lend(self.group);
    }

    fn take_terminal_back(&self) -> bool {
        self.terminal.take_back(|group| self.processes.contains(group))
    }

    fn finish(mut self, status: WaitStatus) -> EndReason {
        let by_terminal = self.take_terminal_back() || self.ended_in_foreground;
        if let Some(signal) = self.leader.signal_from_terminal() {
            self.link.send(&FromWatchdog::Signalled(signal));
        }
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
