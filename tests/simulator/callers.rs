//! The programs that take the lock, through the library's public API.
//!
//! Each client host runs either a service, which keeps its client, or jobs, each of which is a new
//! process that has seen nothing.

use std::cell::RefCell;
use std::time::Duration;

use crate::api::client::Client;
use crate::api::watch::Watch;
use crate::base::ErrorKind;
use crate::history::{Hold, Overlap};
use crate::runtime::{self, ProcessId};
use crate::setup::{CLIENT_HOSTS, Variant};
use crate::sys::sleep;
use crate::world::{self, World};

const KEY: &str = "lock";
/// How long that earlier run takes. No fault comes before its end.
pub(crate) const FIRST_USE: Duration = Duration::from_millis(100);

thread_local!(static CALLERS: RefCell<Callers> = RefCell::default());

#[derive(Default)]
struct Callers {
    /// The process on each host, and what it is.
    running: [Option<(ProcessId, Program)>; CLIENT_HOSTS],
    /// Those that are in the lock, by the index of their hold.
    inside: Vec<(usize, ProcessId, Watch)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Program {
    Service,
    Job,
}

/// The first host's program starts at once, and the others at any moment. Mostly it has run before, so
/// that the database is not new.
pub(crate) fn start(world: &mut World) {
    for host in 0..CLIENT_HOSTS {
        if matches!(world.setup.variant, Variant::WithoutStamp | Variant::Idle) {
            launch(world, host, Program::Service);
            continue;
        }
        let program = if world.rng.bool() { Program::Service } else { Program::Job };
        if host == 0 && world.rng.u8(..5) > 0 {
            launch(world, host, program);
            world::after(FIRST_USE, move |world| end(world, host));
            continue;
        }
        let delay = world.random_time(0.0, if host == 0 { 1.0 } else { 12.0 });
        world::after(delay, move |world| launch(world, host, program));
    }
}

/// Ends every process. Their threads then find no server, and come to an end.
pub(crate) fn stop(world: &mut World) {
    world.is_over = true;
    let Callers { running, inside } = CALLERS.take();
    running.into_iter().flatten().for_each(|(process, _)| world.end_process(process));
    drop(inside);
}

/// Ends the process on `host` at once. Its supervisor starts another.
pub(crate) fn end(world: &mut World, host: usize) {
    let Some((process, program)) = CALLERS.with_borrow_mut(|it| it.running[host].take()) else {
        return;
    };
    leave(process);
    world.end_process(process);
    world::after(world.random_time(0.2, 3.0), move |world| launch(world, host, program));
}

/// The holds whose `is_held()` is true now.
pub(crate) fn held() -> Vec<usize> {
    CALLERS.with_borrow(|callers| {
        let inside = callers.inside.iter();
        let held =
            inside.filter(|(_, process, watch)| runtime::as_process(*process, || watch.is_held()));
        held.map(|(hold, ..)| *hold).collect()
    })
}

/// For how much longer the holder of `hold`, which is held, counts on it.
pub(crate) fn remaining(hold: usize) -> Duration {
    CALLERS.with_borrow(|callers| {
        let (_, process, watch) =
            callers.inside.iter().find(|(it, ..)| *it == hold).expect("it is held");
        runtime::as_process(*process, || watch.remaining())
    })
}

fn launch(world: &mut World, host: usize, program: Program) {
    let (process, url) = (world.start_process(host), world.setup.url(&mut world.rng));
    CALLERS.with_borrow_mut(|callers| callers.running[host] = Some((process, program)));
    let caller = Caller { host, process, program, started: runtime::now(), ttl: world.setup.ttl };
    runtime::spawn(process, move || caller.run(&url));
}

fn leave(process: ProcessId) {
    CALLERS.with_borrow_mut(|callers| callers.inside.retain(|(_, it, _)| *it != process));
}

/// One process's main thread.
struct Caller {
    host: usize,
    process: ProcessId,
    program: Program,
    started: Duration,
    ttl: Duration,
}

impl Caller {
    fn run(self, url: &str) {
        match Client::connect(url) {
            Ok(client) => {
                sleep(world::with(|world| {
                    let idle_time = world.setup.variant.idle_time();
                    if idle_time.is_zero() {
                        idle_time
                    } else {
                        idle_time + world.random_time(0.0, 25.0)
                    }
                }));
                self.call(&client);
                while self.program == Program::Service && self.is_alive() {
                    sleep(world::with(|world| world.random_time(0.2, 3.0)));
                    self.call(&client);
                }
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}"),
        }
        if self.is_alive() {
            world::with(|world| end(world, self.host));
        }
    }

    /// A process that has ended still runs after the history, so that its memory is freed.
    fn is_alive(&self) -> bool {
        CALLERS.with_borrow(|callers| {
            callers.running[self.host].is_some_and(|(it, _)| it == self.process)
        })
    }

    fn call(&self, client: &Client) {
        let (wait, work) = world::with(|world| {
            let wait =
                if world.rng.u8(..4) == 0 { world.random_time(0.0, 8.0) } else { Duration::ZERO };
            let longest = if world.rng.u8(..3) > 0 { 30.0 } else { 4.0 };
            (wait, world.random_time(0.0, longest))
        });
        let guard = match client.mutex(KEY).ttl(self.ttl).try_lock_for(wait) {
            Ok(Some(guard)) if self.is_alive() => guard,
            Ok(_) => return,
            Err(error) => {
                let is_expected = matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Lost);
                return assert!(is_expected, "{error}");
            }
        };
        let hold = self.enter(guard.watch());
        guard.watch().wait_for(work);
        if self.is_alive() {
            leave(self.process);
            world::with(|world| match guard.check() {
                Ok(()) => world.history.note(format!("client{} unlocks", self.host)),
                Err(error) => {
                    world.history.note(format!("client{} is told: {error}", self.host));
                    world.history.holds[hold].loss = Some((runtime::now(), error.to_string()));
                }
            });
        }
    }

    /// Records a grant, and any hold that it overlaps. Returns the index of the new hold.
    fn enter(&self, watch: Watch) -> usize {
        let (now, others) = (runtime::now(), if watch.is_held() { held() } else { Vec::new() });
        let (remaining, age) = (watch.remaining(), now - self.started);
        let later = world::with(|World { history, .. }| {
            let (&Self { host, process, program, .. }, later) = (self, history.holds.len());
            let granted_on = history.last_write(process);
            history.note(format!(
                "client{host}, a {program:?} of {age:.1?}, gets the lock on server{granted_on} for {remaining:.1?}"
            ));
            for earlier in others {
                history.note(format!("OVERLAP with client{}", history.holds[earlier].host));
                history.overlaps.push(Overlap { earlier, later, until: now });
            }
            history.holds.push(Hold {
                host,
                process_started: self.started,
                granted_on,
                granted: now,
                loss: None,
                cut_off: Vec::new(),
                outages: Vec::new(),
                last_replicated: now,
                was_overtrusted: false,
            });
            later
        });
        CALLERS.with_borrow_mut(|callers| callers.inside.push((later, self.process, watch)));
        later
    }
}
