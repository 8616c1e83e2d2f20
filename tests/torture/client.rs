//! A process under test. It takes locks until it reads a line, answers `stopped`, and at the end of
//! its input drops its client and looks for what that left behind.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, io, panic, process, thread};

use kit::{WAIT_LIMIT, Wait};
use redis_synchronized::{Client, ErrorKind};
use serde::{Deserialize, Serialize};

use crate::history::{Entry, Journal};
use crate::kind::Kind;
use crate::section::Actor;

const THREADS: u64 = 4;
/// The client that holds the long locks. It is never killed.
pub(crate) const STEADY: usize = 0;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClientConfig {
    pub(crate) client: usize,
    pub(crate) seed: u64,
    pub(crate) kinds: Vec<Kind>,
    pub(crate) continuous_ttls: [Duration; 2],
    pub(crate) url: String,
    pub(crate) store_url: String,
    pub(crate) journal: PathBuf,
}

/// What the threads of a process share.
pub(crate) struct Context<'a> {
    pub(crate) config: &'a ClientConfig,
    pub(crate) journal: Journal,
    pub(crate) serial: AtomicU64,
    pub(crate) stopping: AtomicBool,
}

pub(crate) fn run(config: &ClientConfig) {
    // A panic on one of the library's own threads must fail the run too.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        process::exit(101);
    }));
    let context = &Context {
        config,
        journal: Journal::open(&config.journal),
        serial: AtomicU64::new(0),
        stopping: AtomicBool::new(false),
    };
    let footprint_before = footprint();
    let client = connect(&config.url);
    println!("ready");

    thread::scope(|scope| {
        let actor = |index| Actor::new(context, &client, config.seed.wrapping_add(index));
        for index in 0..THREADS {
            scope.spawn(move || actor(index).work());
        }
        if config.client == STEADY {
            for &kind in config.kinds.iter().filter(|kind| kind.is_long()) {
                for (key, index) in kind.keys().into_iter().zip(THREADS..) {
                    let ttl = config.continuous_ttls[index as usize % config.continuous_ttls.len()];
                    scope.spawn(move || actor(index).stand(kind, &key, ttl));
                }
            }
        }
        let running = || (!context.stopping.load(SeqCst)).then_some(true);
        scope.spawn(move || context.journal.record_stalls(Some(config.client), running));
        io::stdin().lines().next();
        context.stopping.store(true, SeqCst);
    });
    println!("stopped");

    io::stdin().lines().count();
    drop(client);
    if !Wait::up_to(WAIT_LIMIT * 2 / 3).comes_true(|| footprint() == footprint_before) {
        let text = format!("(threads, files) went from {footprint_before:?} to {:?}", footprint());
        context.journal.write(&Entry::Complaint(text));
    }
}

fn connect(url: &str) -> Client {
    loop {
        match Client::connect(url) {
            Ok(client) => return client,
            Err(error) => assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}"),
        }
        thread::sleep(Duration::from_millis(20));
    }
}

/// How many threads and open files this process has.
fn footprint() -> (usize, usize) {
    let count = |dir| fs::read_dir(dir).expect("the run needs /proc").count();
    (count("/proc/self/task"), count("/proc/self/fd"))
}
