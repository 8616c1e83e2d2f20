//! The line that a terminal shows during the wait for the lock.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{process, thread};

use nix::unistd::gethostname;
use redis_synchronized::{Client, Status};

use super::resources;
use crate::output::{LiveLine, time, word};
use crate::view;

const PERIOD: Duration = Duration::from_millis(250);

/// The progress line during the wait for the lock, which a thread keeps up to date.
/// Dropping it erases the line, without waiting for Redis.
pub(super) struct Waiting(Arc<Mutex<Option<LiveLine>>>);

impl Waiting {
    pub(super) fn show(client: &Client, key: &str) -> Option<Self> {
        if !io::stderr().is_terminal() {
            return None;
        }
        let line = Arc::new(Mutex::new(Some(LiveLine::default())));
        let (client, key, shared) = (client.clone(), key.to_owned(), Arc::clone(&line));
        let started = Instant::now();
        let updater = resources::spawn_thread(move || {
            loop {
                thread::sleep(PERIOD);
                let progress = client.status(&key).map(|status| progress(&status));
                let progress = progress.as_deref().unwrap_or("no answer from Redis");
                let (waited, key) = (time(started.elapsed()), word(&key));
                match &mut *shared.lock().expect("no holder panics") {
                    Some(line) => line.show(&format!("waiting {waited} for {key}: {progress}")),
                    None => return,
                }
            }
        });
        // The job does not need the line, so a lack of threads is no reason to fail here.
        updater.ok().map(|()| Self(line))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.lock().expect("no holder panics").take();
    }
}

fn progress(status: &Status) -> String {
    let (host, mut waiters) = (gethostname().unwrap_or_default(), status.waiters.iter());
    let summary = view::summary(status);
    match waiters.position(|it| it.pid == process::id() && host == *it.host) {
        Some(ahead) => format!("place {} of {}, {summary}", ahead + 1, status.queued),
        None => summary,
    }
}
