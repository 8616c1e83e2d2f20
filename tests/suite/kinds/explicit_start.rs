//! A `min_hold` job whose holder says when it has started.

use std::thread;
use std::time::{Duration, Instant};

use kit::{Admin, Deployment, Topology, until};
use redis_synchronized::ErrorKind::Unavailable;
use redis_synchronized::{Client, LockOptions, Mutex};

use crate::support::*;

fn job(client: &Client) -> Mutex {
    let options = LockOptions::new().min_hold(Duration::from_secs(3600)).explicit_start(true);
    client.mutex(KEY).with_options(options)
}

#[test]
fn a_job_that_never_starts_is_not_skipped_and_frees_its_key() {
    let (server, client) = server_and_client();
    let guard = job(&client).try_lock().unwrap().unwrap();
    assert_fails(job(&server.client()).try_lock(), Unavailable, cause::START_UNCONFIRMED);
    guard.unlock().unwrap();
    assert_eq!(token(&server), None);
}

#[test]
fn a_contender_waits_for_the_start_and_then_skips_the_job() {
    let fixture = Fixture::start();
    let guard = job(&fixture.theirs).try_lock().unwrap().unwrap();
    let contender = job(&fixture.ours);
    let contender = thread::spawn(move || contender.try_lock_owned());
    until("it has asked again", || fixture.count(|request| request.has("try")) > 1);
    guard.mark_started().unwrap();
    assert!(outcome(contender).unwrap().is_none());
    guard.unlock().unwrap();
    assert!(fixture.server.pttl(KEY) > 3_500_000);
}

#[test]
fn with_replicas_a_contender_allows_for_one_that_holds_the_start_up() {
    let deployment = Deployment::start(Topology::Replicated);
    let _guard = job(&deployment.client()).try_lock().unwrap().unwrap();
    let (contender, asked) = (job(&deployment.client()), Instant::now());
    assert_fails(contender.try_lock(), Unavailable, cause::START_UNCONFIRMED);
    assert!(asked.elapsed() >= Duration::from_secs(2));
}
