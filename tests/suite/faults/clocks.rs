//! Wall clocks play no part in exclusion, order or timeouts.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::UNIX_EPOCH;

use kit::{Server, Worker, until};

use crate::support::*;

/// A worker under `faketime`, which reads the offset of its wall clock from a file at each use.
struct Skewed {
    worker: Worker,
    offset: PathBuf,
}

impl Skewed {
    fn start(server: &Server, hours: i64) -> Self {
        let offset = server.dir().join(format!("offset{hours}"));
        fs::write(&offset, "+0").unwrap();
        let mut command = Command::new("faketime");
        command
            .args(["-m", "--exclude-monotonic", "-f", "+0", "env", "-u", "FAKETIME"])
            .arg(Worker::binary())
            .env("FAKETIME_TIMESTAMP_FILE", &offset)
            .env("FAKETIME_NO_CACHE", "1");
        let worker = Worker::start_as(&mut command, &server.url());
        let skewed = Self { worker, offset };
        skewed.step_to(hours);
        skewed.assert_offset(hours);
        skewed
    }

    fn step_to(&self, hours: i64) {
        let next = self.offset.with_extension("next");
        fs::write(&next, format!("{hours:+}h")).unwrap();
        fs::rename(next, &self.offset).unwrap();
    }

    fn assert_offset(&self, hours: i64) {
        let theirs: i64 = self.worker.ask("clock").parse().unwrap();
        let ours = UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed();
        assert!((theirs - ours - hours * 3600).abs() < 60);
    }
}

/// `faketime` removes its shared memory only if its child exits in good order.
impl Drop for Skewed {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.worker.finish();
        }
    }
}

#[test]
fn clocks_an_hour_apart_change_neither_exclusion_nor_order_nor_fences() {
    let server = Server::start();
    let client = server.client();
    let contenders = [1, -1, 0].map(|hours| Skewed::start(&server, hours));
    for (place, it) in contenders.iter().enumerate() {
        it.worker.send(&format!("lock {KEY} ttl=2"));
        until("it holds or waits", || {
            let status = client.status(KEY).unwrap();
            status.holders.len() + status.queued == place + 1
        });
    }
    contenders[0].step_to(-2);
    contenders[1].step_to(2);
    throughout(ms(2500), || assert_taken(&client));

    let mut last = 0;
    for Skewed { worker, .. } in &contenders {
        assert_eq!(worker.reply(), "ok");
        assert!(std::mem::replace(&mut last, worker.fence()) < last);
        worker.ok("unlock");
    }
}

#[test]
fn a_clock_that_steps_during_a_wait_does_not_move_its_end() {
    let server = Server::start();
    let client = server.client();
    let _held = hold(&client);
    let it = Skewed::start(&server, 0);
    for hours in [1, -1] {
        let answer = between(TTL, TTL + SLACK, || {
            it.worker.send(&format!("lock {KEY} wait=1"));
            until_queued(&client, 1);
            it.step_to(hours);
            it.worker.reply()
        });
        assert!(answer.starts_with("Busy: "), "{answer}");
        it.assert_offset(hours);
    }
}
