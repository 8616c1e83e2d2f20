//! What the library logs and counts.

use std::sync::Once;

use kit::{Admin, Fault, until};
use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

use crate::support::*;

/// All that the process has logged. Each test picks out its own key.
struct Journal(Mutex<Vec<(Level, String)>>);

static JOURNAL: Journal = Journal(Mutex::new(Vec::new()));

impl Log for Journal {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("redis_synchronized")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            self.0.lock().push((record.level(), record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

fn start() -> Rig {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        log::set_logger(&JOURNAL).unwrap();
        log::set_max_level(LevelFilter::Trace);
    });
    Rig::start()
}

fn logged(key: &str, level: Level, phrase: &str) -> bool {
    let matches =
        |(at, line): &(Level, String)| *at <= level && line.contains(key) && line.contains(phrase);
    JOURNAL.0.lock().iter().any(matches)
}

#[test]
fn the_happy_path_is_counted_and_silent() {
    let rig = start();
    let (mutex, before) = (rig.theirs.mutex("quiet").ttl(TTL * 2), rig.theirs.stats());
    let guard = mutex.lock_owned().unwrap();
    assert!(mutex.try_lock().unwrap().is_none());
    let waiter = wait_for(mutex);
    until("it is renewed", || rig.theirs.stats().renewals > 0);
    assert_eq!((rig.theirs.stats().held, rig.theirs.stats().waiting), (1, 1));
    guard.unlock().unwrap();
    outcome(waiter).unwrap().unlock().unwrap();

    let after = rig.theirs.stats();
    assert_eq!((after.acquired - before.acquired, after.busy - before.busy), (2, 1));
    assert_eq!((after.held, after.waiting, after.waits, after.lost), (0, 0, 1, 0));
    assert!(after.waited_micros > 100_000);
    assert!(!logged("quiet", Level::Trace, ""));
}

#[test]
fn a_failed_renewal_and_a_loss_are_warnings() {
    let rig = start();
    let guard = rig.ours.mutex("troubled").ttl(TTL * 2).lock().unwrap();
    rig.relay.once(is::renewal, Fault::Error("LOADING not yet"));
    until("it is logged", || logged("troubled", Level::Warn, "a renewal failed"));
    rig.server.run(&["DEL", "troubled"]);
    drop(guard);
    until("it is logged", || logged("troubled", Level::Warn, "lost: its key was deleted"));
    assert_eq!((rig.ours.stats().failed_renewals, rig.ours.stats().lost), (1, 1));
}

#[test]
fn a_long_wait_is_reported() {
    let rig = start();
    let guard = rig.theirs.mutex("popular").lock().unwrap();
    let waiter = wait_for(rig.ours.mutex("popular"));
    until("it is logged", || logged("popular", Level::Info, "still waiting"));
    drop(guard);
    outcome(waiter).unwrap().unlock().unwrap();
}
