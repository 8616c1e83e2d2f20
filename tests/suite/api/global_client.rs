//! Annotated functions on the global client, which each child process has anew.

use kit::{Admin, Process, Relay, Server};

use crate::support::*;

/// Whatever a function returns, it fails with `phrase`, at once, and its body does not run.
#[track_caller]
fn assert_no_function_runs(program: &Process, phrase: &str) {
    for (function, how) in [("unit", "panic: "), ("value", "panic: "), ("result", "error: ")] {
        let answer = within(ms(500) + TTL, || program.ask(&format!("{function} {KEY}")));
        let told = answer.starts_with(how) && answer.contains(phrase) && answer.contains(KEY);
        assert!(told && !answer.contains("hunter2"), "{function}: {answer}");
    }
}

#[track_caller]
fn assert_runs(program: &Process) {
    assert_eq!(program.ask(&format!("result {KEY}")), "the body runs");
    assert_eq!(program.reply(), "ok");
}

#[test]
fn no_body_runs_without_a_url_or_with_a_wrong_one() {
    let server = Server::start_with(["--requirepass", "right"]);
    assert_no_function_runs(&probe(&[]), "set REDIS_LOCK_URL or REDIS_URL");
    for (url, phrase) in [
        (" \r".to_owned(), "set REDIS_LOCK_URL or REDIS_URL"),
        (url_as(&server, ":hunter2"), "password"),
        (url_as(&server, ":hunter2#"), "REDIS_URL: bad Redis URL"),
    ] {
        assert_no_function_runs(&probe(&[("REDIS_URL", &url)]), phrase);
    }
}

#[test]
fn no_body_runs_while_redis_is_down_or_silent_or_the_lock_is_busy() {
    let server = Server::start();
    let program = probe(&[("REDIS_URL", &format!("{}?timeout=1m&restart_grace=0", server.url()))]);
    server.pause();
    assert_no_function_runs(&program, "no answer");
    server.stop();
    assert_no_function_runs(&program, "cannot connect");
    server.restart();
    let guard = hold(&server.client());
    assert_no_function_runs(&program, "busy: held by pid");
    guard.unlock().unwrap();
    assert_runs(&program);
}

#[test]
fn the_first_call_waits_for_a_redis_that_is_down() {
    for wait in ["10", "none"] {
        let server = Server::start();
        let relay = Relay::to(server.port());
        relay.block();
        let program = probe(&[("REDIS_URL", &relay.url())]);
        program.send(&format!("patient {wait}"));
        throughout(TTL, || assert_eq!(program.try_reply(), None));
        relay.unblock();
        assert_eq!(program.reply(), "the body runs");
    }
}

#[test]
fn without_a_limit_it_gives_up_on_this_host_after_five_seconds_unless_max_outage_is_set() {
    let server = Server::start();
    server.stop();
    for (query, gives_up) in [("", ms(5000)), ("?max_outage=6", ms(6000))] {
        let program = probe(&[("REDIS_URL", &(server.url() + query))]);
        let answer = between(gives_up, gives_up + PROMPTLY, || program.ask("patient none"));
        assert!(answer.contains(cause::CANNOT_CONNECT), "{answer}");
    }
}

#[test]
fn init_comes_before_redis_lock_url_which_comes_before_redis_url() {
    let (free, busy) = (Server::start(), Server::start());
    let _held = hold(&busy.client());
    let (free, busy) = (&free.url(), &busy.url());
    assert_runs(&probe(&[("REDIS_LOCK_URL", free), ("REDIS_URL", busy)]));
    assert_runs(&probe(&[("REDIS_LOCK_URL", ""), ("REDIS_URL", free)]));

    let program = probe(&[("REDIS_LOCK_URL", busy)]);
    assert_eq!(program.ask(&format!("init {free}")), "ok");
    assert!(program.ask(&format!("init {busy}")).contains("already set"));
    assert_runs(&program);
}
