//! What happened in this process's case, and when.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use log::{LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);
static TEXT: Mutex<String> = Mutex::new(String::new());

/// Starts the clock, and has the library's events noted too.
pub(crate) fn start() {
    LazyLock::force(&START);
    log::set_logger(&LibraryEvents).expect("a process runs one case");
    log::set_max_level(LevelFilter::Info);
}

/// Adds a line. It has the time of day in UTC too, to match it with the servers' logs.
pub(crate) fn note(what: impl AsRef<str>) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let seconds = now.as_secs();
    let line = format!(
        "{:02}:{:02}:{:02}.{:03} {:7.2} {}\n",
        seconds / 3600 % 24,
        seconds / 60 % 60,
        seconds % 60,
        now.subsec_millis(),
        START.elapsed().as_secs_f64(),
        what.as_ref()
    );
    TEXT.lock().push_str(&line);
}

pub(crate) fn text() -> String {
    TEXT.lock().clone()
}

struct LibraryEvents;

impl Log for LibraryEvents {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        note(format!("{}: {}", record.level(), record.args()));
    }

    fn flush(&self) {}
}
