//! `min_hold`: a job that every host starts runs at most once, and is skipped only if it has started.

use std::time::{Duration, Instant};

use kit::{Admin, Deployment, Fault, Request, Topology, until};
use redis_synchronized::ErrorKind::{Unavailable, Usage};
use redis_synchronized::{Error, State};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_short_job_runs_once_and_again_when_the_time_is_up() {
    let (server, client) = server_and_client();
    let start = Instant::now();
    let first = holding_worker(&server, "lock k min_hold=3 wait=0");
    first.ok("unlock");
    assert!(first.finish().success());
    assert_eq!(client.status("k").unwrap().state, State::MinHold);
    assert_fails(
        client.mutex("k").wait(Duration::ZERO).lock(),
        redis_synchronized::ErrorKind::Busy,
        "min_hold",
    );
    let _rerun = client.mutex("k").lock().unwrap();
    assert!((3..8).contains(&start.elapsed().as_secs()), "not at min_hold, which is less than ttl");
}

#[test]
fn it_outlasts_an_error_a_panic_and_a_kill() {
    let (server, client) = server_and_client();
    let job = |key| client.mutex(key).min_hold(HOUR).wait(Duration::ZERO);
    assert!(job("error").run(|_| Err::<(), String>("failed".into())).is_err());
    let panicking = job("panic");
    let thread =
        std::thread::spawn(move || panicking.run(|_| -> Result<(), Error> { panic!("expected") }));
    assert!(thread.join().is_err());
    holding_worker(&server, "lock kill min_hold=1h ttl=1 wait=0").kill();
    for key in ["error", "panic", "kill"] {
        assert!(server.pttl(key) > 3_500_000, "{key}");
    }
}

#[test]
fn renewal_does_not_shorten_it() {
    let (server, client) = server_and_client();
    let _guard = client.mutex("k").ttl(Duration::from_secs(1)).min_hold(HOUR).try_lock().unwrap();
    until("it is renewed", || client.stats().renewals > 0);
    assert!(server.pttl("k") > 3_500_000);
}

#[test]
fn it_counts_from_a_hand_over_and_only_for_a_waiter_that_enters() {
    let (server, client) = server_and_client();
    let guard = client.mutex("k").lock().unwrap();
    let dead = queued_worker(&server, &client, "lock k min_hold=5h wait=30");
    let live = queued_worker(&server, &client, "lock k min_hold=1h wait=30");
    dead.kill();
    guard.unlock().unwrap();
    assert_eq!(live.reply(), "ok");
    assert!((3_500_000..=3_600_000).contains(&server.pttl("k")));
}

#[test]
fn misuse_is_refused() {
    let (_server, client) = server_and_client();
    assert_fails(client.mutex("k").min_hold(HOUR).lock(), Usage, "wait");
    assert_fails(client.rwlock("k").min_hold(HOUR).try_read(), Usage, "exclusive");
    assert_fails(client.mutex("k").min_hold(HOUR).max_hold(HOUR / 2).try_lock(), Usage, "max_hold");
    let guard = client.mutex("k").min_hold(HOUR).try_lock().unwrap().unwrap();
    assert_fails(guard.wait(), Usage, "min_hold");
    assert_fails(guard.downgrade(), Usage, "min_hold");
}

/// Runs the probe's nightly job, which has a `ttl` of 3 s, in a process that is killed once it has answered.
fn run_nightly(url: &str) -> String {
    probe(&[("REDIS_LOCK_URL", url)]).ask("nightly")
}

/// Retries the job until it runs. Until then no retry may pass for a success.
#[track_caller]
fn assert_a_retry_runs(url: &str) {
    until("a retry runs", || {
        let answer = run_nightly(url);
        assert_ne!(answer, "ok", "the job was skipped, and nobody has run it");
        answer == "the body runs"
    });
}

#[test]
fn a_grant_whose_answer_is_lost_costs_one_ttl() {
    let fixture = Fixture::start();
    let mut is_cut_off = false;
    fixture.relay.once(is::take, Fault::DropReply);
    let after_the_grant = move |request: &Request| {
        is_cut_off |= request.is_script() && !is::take(request);
        is_cut_off
    };
    fixture.relay.always(after_the_grant, Fault::DropRequest);
    assert!(run_nightly(&fixture.relay.url()).starts_with("error"));
    assert_a_retry_runs(&fixture.server.url());
}

#[test]
fn a_grant_that_a_stalled_replica_does_not_confirm_costs_one_ttl() {
    let deployment = Deployment::start(Topology::Replicated);
    let program = probe(&[("REDIS_LOCK_URL", &deployment.url_with("replicas=2"))]);
    let replica = &deployment.servers()[1];
    replica.pause();
    assert!(program.ask("nightly").starts_with("error"));
    program.kill();
    replica.resume();
    assert_a_retry_runs(&deployment.url());
}

#[test]
fn a_key_that_holds_a_cached_value_or_readers_is_an_error_and_not_a_skip() {
    let (server, client) = server_and_client();
    let job = |key| client.mutex(key).min_hold(HOUR).try_lock();
    server.run(&["SET", "cached", "a page", "EX", "3600"]);
    assert_fails(job("cached"), Usage, cause::FOREIGN_KEY);
    assert_eq!(server.query::<String>(&["GET", "cached"]), "a page");
    let _reader = holding_worker(&server, "lock shared mode=read");
    assert_fails(job("shared"), Unavailable, cause::NOT_STARTED);
}
