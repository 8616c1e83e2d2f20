//! `run`: holds the lock for as long as the job lasts.
//!
//! There are three processes, each in a process group of its own. This one, the wrapper, talks to
//! Redis. Its child, the watchdog, starts the job and stops it before the last deadline that it was
//! told. So the job never depends on the wrapper being alive or awake.

mod job;
mod link;
mod process_tree;
mod signals;
mod sys;
mod terminal;
mod waiting;
mod watchdog;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use redis_synchronized::{ClientBuilder, Error, ErrorKind, Guard, LockOptions, Watch};

use self::link::{EndReason, FromWatchdog, Lease, Link, ToWatchdog};
use self::process_tree::ProcessTree;
use self::signals::SignalRelay;
use self::terminal::Terminal;
use self::waiting::Waiting;
use crate::args::Run;
use crate::exit::{self, Failure, Outcome};

pub(crate) fn run(builder: ClientBuilder, run: &Run) -> Outcome {
    let (signals, inherited) = signals::block()?;
    let terminal = Terminal::open(signals.contains(Signal::SIGTTIN));
    let (ours, theirs) = link::pair()?;
    let Some(watchdog) = sys::fork()? else {
        drop(ours);
        return watchdog::serve(run, terminal, inherited, theirs);
    };
    drop(theirs);
    process_tree::adopt_orphans();
    let link = Arc::new(ours);
    let wrapper = Wrapper {
        run,
        watchdog,
        terminal,
        relay: SignalRelay::start(signals, Arc::clone(&link)),
        link,
    };
    let outcome = wrapper.lock_and_run(builder);
    wrapper.link.close();
    let _ = waitpid(watchdog, None);
    outcome
}

/// The process that the user started. It holds the lock, and tells the watchdog each new deadline.
struct Wrapper<'a> {
    run: &'a Run,
    watchdog: Pid,
    terminal: Terminal,
    relay: Arc<SignalRelay>,
    link: Arc<Link<ToWatchdog, FromWatchdog>>,
}

impl Wrapper<'_> {
    fn lock_and_run(&self, builder: ClientBuilder) -> Outcome {
        let guard = match (self.acquire(builder), self.relay.begin_job()) {
            (Ok(guard), Ok(())) => guard,
            (guard, Err(signal)) => {
                drop(guard);
                let interrupt = signal == Signal::SIGINT && self.terminal.is_ours();
                interrupt.then(|| signals::die_of_interrupt(Pid::this()));
                return Ok(exit::by_signal(signal as i32));
            }
            (Err(error), _) if error.kind() == ErrorKind::Busy => {
                return Err(match self.run.conflict_exit_code {
                    exit::OK => Failure::silent(exit::OK),
                    status => Failure::new(status, error),
                });
            }
            (Err(error), _) => return Err(error.into()),
        };
        let granted = Instant::now();
        let fence = self.run.is_exclusive().then(|| guard.fence()).transpose()?;
        self.link.send(&lease_report(&guard.watch()));
        self.link.send(&ToWatchdog::Start { fence });
        self.report_deadlines(guard.watch());
        self.conclude(self.follow()?, guard, granted)
    }

    fn acquire(&self, mut builder: ClientBuilder) -> Result<Guard, Error> {
        let (run, started) = (self.run, Instant::now());
        if let Some(label) = &run.label {
            builder = builder.label(label);
        }
        let client = builder.connect()?;
        let _line = Waiting::show(&client, &run.key);
        let mut options = LockOptions::new().ttl(run.ttl).cancel(&self.relay.cancel);
        if let Some(wait) = run.wait() {
            options = options.wait(wait.saturating_sub(started.elapsed()));
        }
        if let Some(min_hold) = run.min_hold {
            options = options.min_hold(min_hold);
        }
        if let Some(max_hold) = run.max_hold {
            options = options.max_hold(max_hold);
        }
        match run.permits {
            Some(permits) => client.semaphore(&run.key, permits).with_options(options).acquire(),
            None if run.shared => client.rwlock(&run.key).with_options(options).read(),
            None => client.mutex(&run.key).with_options(options).lock(),
        }
    }

    /// Passes each renewal on to the watchdog, and a loss at once.
    fn report_deadlines(&self, watch: Watch) {
        let (link, watchdog) = (Arc::clone(&self.link), self.watchdog);
        thread::spawn(move || {
            while !watch.wait_for((watch.lease_length() / 50).min(Duration::from_millis(200))) {
                link.send(&lease_report(&watch));
            }
            // A watchdog that someone has stopped must still do this.
            let _ = kill(watchdog, Signal::SIGCONT);
            link.send(&lease_report(&watch));
        });
    }

    /// Returns once nothing of the job runs.
    fn follow(&self) -> Result<EndReason, Failure> {
        let mut job = None;
        for report in self.link.messages() {
            match report {
                FromWatchdog::Started(pid) => job = Some(Pid::from_raw(pid)),
                FromWatchdog::Suspended { by_terminal } => self.relay.suspend(by_terminal),
                FromWatchdog::Ended(reason) => return Ok(reason),
            }
        }
        ProcessTree::new(job).kill();
        self.terminal.take_back(job);
        let message = "the job was killed, because its watchdog process had died";
        Err(Failure::new(exit::SYSTEM, message))
    }

    fn conclude(&self, reason: EndReason, guard: Guard, granted: Instant) -> Outcome {
        let lease_end = granted.elapsed() + guard.remaining();
        let lease_length = guard.watch().lease_length();
        let unlocked = guard.unlock();
        match reason {
            EndReason::Exited(status) => Ok(unlocked.map(|()| status)?),
            EndReason::Interrupted { by_terminal } => {
                unlocked?;
                // The keyboard's signal went to the job's group alone if that had the terminal.
                if self.terminal.is_ours() {
                    signals::die_of_interrupt(signals::signal_target(by_terminal));
                }
                Ok(exit::by_signal(Signal::SIGINT as i32))
            }
            EndReason::NotStarted(status, why) if self.run.min_hold.is_some() => {
                let hint =
                    "--min-hold keeps the lock taken, and `redis-lock unlock` allows a rerun";
                Err(Failure::new(status, format!("{why}; {hint}")))
            }
            EndReason::NotStarted(status, why) => Err(Failure::new(status, why)),
            EndReason::Overdue => {
                let limit = self.run.max_hold.unwrap_or(Duration::MAX);
                let cause = match lease_end + lease_length / 10 >= limit {
                    true => "--max-hold was about to run out",
                    false => {
                        "no renewal got through in time, because Redis was out of reach or this \
                         process was paused; a longer --ttl rides out more"
                    }
                };
                let about_to = || Error::new(ErrorKind::Lost, &self.run.key, cause);
                let error = unlocked.err().unwrap_or_else(about_to);
                Err(Failure::new(exit::LOST, format!("the job was stopped: {error}")))
            }
        }
    }
}

fn lease_report(watch: &Watch) -> ToWatchdog {
    // The clock is read first, so a pause in between only makes the deadline earlier. The length is
    // read on both sides, so a deadline that was just cut short never comes with the margins of a long one.
    let (now, length_before) = (link::now(), watch.lease_length());
    let deadline = now + watch.remaining();
    ToWatchdog::Lease(Lease { deadline, length: length_before.min(watch.lease_length()) })
}
