//! Annotated functions on the global client, which each child process has anew.

use kit::{Admin, Process, Server};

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
