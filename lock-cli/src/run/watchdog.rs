//! The job's parent. It never waits for Redis or writes to a stream, so nothing holds it up.

use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::{io, thread};

use nix::sys::signal::{SigSet, Signal::SIGCHLD};
use nix::unistd::{Pid, setpgid};

use super::job::{Event, GracePeriods, Job};
use super::link::{EndReason, FromWatchdog, Lease, Link, ToWatchdog, now};
use super::terminal::Terminal;
use super::{process_tree, sys};
use crate::args::Run;
use crate::exit::{self, Outcome};

pub(super) fn serve(
    run: &Run,
    terminal: Terminal,
    mask: SigSet,
    link: Link<FromWatchdog, ToWatchdog>,
) -> Outcome {
    // Whoever kills the wrapper by its group or by its name must miss this process.
    setpgid(Pid::this(), Pid::this()).map_err(io::Error::from)?;
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_name(c"lock-watchdog");
    process_tree::adopt_orphans();

    let link = Arc::new(link);
    let events = read_events(Arc::clone(&link));
    let (mut lease, mut early) = (Lease::default(), Vec::new());
    let fence = loop {
        match events.recv() {
            Ok(Event::ToWatchdog(ToWatchdog::Lease(next))) => lease = next,
            Ok(Event::ToWatchdog(ToWatchdog::Signal(signal))) => early.push(signal),
            Ok(Event::ToWatchdog(ToWatchdog::Start { fence })) => break fence,
            Ok(Event::Child) => {}
            Ok(Event::WrapperGone) | Err(_) => return Ok(exit::OK),
        }
    };
    if now() + GracePeriods::new(lease).term >= lease.deadline {
        link.send(&FromWatchdog::Ended(EndReason::Overdue));
        return Ok(exit::OK);
    }
    let borrowed = terminal.is_for_job().then(|| terminal.clone());
    let modes = borrowed.as_ref().and_then(Terminal::modes);
    let reason = match start(run, fence, mask, borrowed) {
        Ok(leader) => {
            link.send(&FromWatchdog::Started(leader.as_raw()));
            let mut job = Job::new(leader, lease, &terminal, modes, &link);
            early.into_iter().for_each(|signal| job.relay(signal));
            job.supervise(&events)
        }
        Err(reason) => {
            terminal.take_back(None);
            reason
        }
    };
    link.send(&FromWatchdog::Ended(reason));
    Ok(exit::OK)
}

fn read_events(link: Arc<Link<FromWatchdog, ToWatchdog>>) -> Receiver<Event> {
    let (sender, events) = mpsc::channel();
    let children = sender.clone();
    thread::spawn(move || {
        let mut all = link.messages().map(Event::ToWatchdog).chain([Event::WrapperGone]);
        all.try_for_each(|event| sender.send(event))
    });
    thread::spawn(move || {
        while SigSet::from(SIGCHLD).wait().is_ok() && children.send(Event::Child).is_ok() {}
    });
    events
}

fn start(
    run: &Run,
    fence: Option<u64>,
    mask: SigSet,
    terminal: Option<Terminal>,
) -> Result<Pid, EndReason> {
    let program = &run.command[0];
    let mut command = Command::new(program);
    command.args(&run.command[1..]).env("REDIS_LOCK_KEY", &run.key);
    match fence {
        Some(fence) => command.env("REDIS_LOCK_FENCE", fence.to_string()),
        // It would be that of an outer lock.
        None => command.env_remove("REDIS_LOCK_FENCE"),
    };
    let child = sys::spawn(&mut command, mask, terminal).map_err(|error| {
        let status = match error.kind() {
            io::ErrorKind::NotFound => exit::NOT_FOUND,
            _ => exit::CANNOT_RUN,
        };
        let is_a_line = program.as_encoded_bytes().contains(&b' ');
        let hint = if is_a_line { "; for a shell line, write -- sh -c 'LINE'" } else { "" };
        EndReason::NotStarted(status, format!("cannot run {program:?}: {error}{hint}"))
    })?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}
