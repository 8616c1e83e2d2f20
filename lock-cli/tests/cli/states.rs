//! How `status` and `list` show done jobs, latches, barriers, weights and upgradable reads.

use std::process;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use kit::{Admin, Server};
use serde_json::{Value, json};

use crate::support::{Wrapper, assert_safe, cli, typed, until_sleeping};

/// Checks both tables for `job`, and gives its JSON.
#[track_caller]
fn shown(url: &str, in_status: &[&str], in_list: &[&str]) -> Value {
    for (command, phrases) in [("status", in_status), ("list", in_list)] {
        let table = cli(url, &[command, "job"]).ok();
        assert_safe(&table);
        assert!(phrases.iter().all(|it| table.contains(it)), "{phrases:?} in {table}");
        assert!(!table.contains("foreign"), "{table}");
    }
    let status = typed(url, "status job --json").json();
    assert_eq!(typed(url, "list --json").json()[0]["state"], status["state"]);
    status
}

#[test]
fn a_done_job_shows_who_did_it_and_when() {
    let server = Server::start();
    let url = server.url();
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let before = now();
    let job = Wrapper::start(&url, "--once 48h --label nightly", "true");
    job.wait().ok();
    let at = typed(&url, "status job --json").json()["done_at_ms"].as_u64().unwrap();
    assert!((before..=now()).contains(&at));
    let date = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(at));
    let (by, when) = (format!("done by pid {}", job.pid()), format!("(nightly) at {date}"));
    let status = shown(&url, &[&by, &when], &[&format!("done ({date})"), "nightly"]);
    assert_eq!(
        (&status["state"], &status["holders"][0]["pid"]),
        (&json!("done"), &json!(job.pid()))
    );
}

#[test]
fn a_forged_mark_is_shown_safely() {
    let server = Server::start();
    let url = server.url();
    typed(&url, "run --once 1h --label LABEL job -- true").ok();
    let at = typed(&url, "status job --json").json()["done_at_ms"].to_string();
    let mark: String = server.query(&["GET", "job"]);
    let forged = mark.replace("LABEL", "\x1b[2J\u{202e}").replacen(&at, "999999999999999", 1);
    server.run(&["SET", "job", &forged, "EX", "600"]);
    shown(&url, &["2J", "an impossible time"], &["2J", "an impossible time"]);
    for line in ["run -v --once 1h job -- true", "run job -- true", "latch show --count 1 job"] {
        let message = typed(&url, line).err;
        assert!(message.contains("2J"), "{message}");
        assert_safe(&message);
    }
}

#[test]
fn a_latch_shows_its_count_and_its_waiters() {
    let server = Server::start();
    let (url, client) = (server.url(), server.client());
    client.latch("job", 2).count_down("a").unwrap();
    let _waiter = Wrapper::typed(&url, "latch wait --count 2 job");
    until_sleeping(&client, 1);
    let status =
        shown(&url, &["1 of 2 to go", "1 waiting for it to open"], &["latch (1 of 2 to go)"]);
    assert_eq!(status["state"], "latch");
    assert_eq!(status["latch"], json!({"count": 2, "left": 1}));
    client.latch("job", 2).count_down("b").unwrap();
    shown(&url, &["an open latch of 2"], &["latch (0 of 2 to go)"]);
}

#[test]
fn a_barrier_shows_its_members() {
    let server = Server::start();
    let (url, client) = (server.url(), server.client());
    let _working = client.barrier("job", 3).join().unwrap();
    let _waiting = Wrapper::typed(&url, "barrier --parties 3 --label east job");
    until_sleeping(&client, 1);
    let in_status = ["a barrier of 3, with 2 present", "east", "1 waiting for the others"];
    let status = shown(&url, &in_status, &["barrier (3 parties)", &process::id().to_string()]);
    assert_eq!((&status["state"], &status["parties"]), (&json!("barrier"), &json!(3)));
}

#[test]
fn a_holder_shows_its_weight_or_that_it_may_upgrade() {
    let server = Server::start();
    let (url, client) = (server.url(), server.client());
    let heavy = client.semaphore("job", 16).weight(12).acquire().unwrap();
    let status = shown(&url, &["16 permits", "permits (12 of 16)"], &["permits (12 of 16)"]);
    assert_eq!((&status["permits"], &status["holders"][0]["weight"]), (&json!(16), &json!(12)));
    drop(heavy);
    let _reader = client.rwlock("job").upgradable_read().unwrap();
    let status = shown(&url, &["shared by", "upgradable"], &["upgradable"]);
    assert_eq!(status["state"], "shared");
    assert_eq!(status["holders"][0]["mode"], "upgradable");
}
