//! Each mistake at run time has its own error, at once, and the body does not run.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Duration;

use kit::{Admin, Process, Server};
use redis_synchronized::{Client, Error, ErrorKind, parse_duration};

use crate::support::*;

#[test]
fn a_bad_key_or_time_is_refused_before_redis_is_asked() {
    let fixture = Fixture::start();
    let (client, mutex) = (&fixture.ours, || fixture.ours.mutex(KEY));
    let month = Duration::from_secs(30 * 24 * 3600);
    let cases = [
        (client.mutex(""), "the key is empty"),
        (client.mutex("k".repeat(4097)), "4097 bytes"),
        (mutex().ttl(Duration::ZERO), "ttl is 0ns; it must be from 50 ms to 30 days"),
        (mutex().ttl(Duration::from_nanos(1)), "ttl is 1ns"),
        (mutex().ttl(ms(49)), "ttl is 49ms"),
        (mutex().ttl(month + ms(1)), "ttl is 2592000.001s"),
        (mutex().ttl(Duration::MAX), "ttl is 18446744073709551615"),
        (mutex().max_hold(Duration::ZERO), "max_hold is 0ns"),
    ];
    for (mutex, phrase) in cases {
        let result = mutex.run(|_| -> Result<(), Error> { panic!("the body ran") });
        let error = assert_fails(result, ErrorKind::Usage, phrase);
        assert!(!error.body_ran() && error.to_string().len() < 400, "{error}");
    }
    assert_eq!(fixture.relay.requests(), []);
}

#[test]
fn the_key_gets_the_ttl_that_was_asked_for() {
    let server = Server::start();
    let client = server.client();
    for (typed, millis) in
        [("10", 10_000), ("500ms", 500), ("100000", 100_000_000), ("30 days", 2_592_000_000)]
    {
        let mutex = client.mutex(KEY).ttl(parse_duration(typed).unwrap());
        // A lock that had to be waited for is written by the script that computes with its time.
        server.run(&["SET", KEY, "theirs", "PX", "20"]);
        let _guard = mutex.wait(Duration::MAX).lock().unwrap();
        let left = server.pttl(KEY);
        assert!((millis - 450..=millis).contains(&left), "{typed}: {left}");
    }
}

#[test]
fn a_key_in_a_message_cannot_drive_the_terminal() {
    let server = Server::start();
    let key = "a\x1b[2J\r\nb";
    let _held = server.client().mutex(key).lock().unwrap();
    let error = server.client().mutex(key).wait(ms(0)).lock().unwrap_err();
    assert_eq!(error.key(), Some(key));
    assert!(!error.to_string().contains(char::is_control), "{error}");
}

#[test]
fn each_bad_url_says_what_is_wrong() {
    let server = Server::start();
    let host = format!("127.0.0.1:{}", server.port());
    let cases = [
        (String::new(), "no scheme"),
        (host.clone(), "no scheme"),
        (format!("http://{host}"), "unknown scheme"),
        (format!("\"redis://{host}\""), "quotation mark"),
        (format!("redis://{host}0000"), "port"),
        (format!("redis://{host}/zero"), "database number"),
        (format!("redis://{host}/99"), "database number"),
        (format!("redis://{host},{host}"), "several hosts"),
        (format!("redis://{host}?prefx=a"), "\"prefx\": unknown"),
        (format!("redis://{host}?timeout=soon"), "not a duration"),
        (format!("redis://{host}?timeout=0"), "timeout must be"),
        (format!("redis://{host}?allow_eviction=maybe"), "neither true nor false"),
        (format!("redis://{host}?label=a%0Ab"), "control characters"),
    ];
    for (url, phrase) in cases {
        assert_fails(Client::connect(&url), ErrorKind::Config, phrase);
    }
}

#[test]
fn a_closed_port_or_a_missing_socket_is_named_at_once() {
    let server = Server::start();
    server.stop();
    let socket = server.dir().join("none").display().to_string();
    for (url, place) in
        [(server.url(), server.port().to_string()), (format!("unix://{socket}"), socket)]
    {
        let result = within(SLACK, || Client::connect(&url));
        let error = assert_fails(result, ErrorKind::Unavailable, cause::CANNOT_CONNECT);
        assert!(error.to_string().contains(&place), "{error}");
    }
}

#[test]
fn a_time_that_overflows_is_refused() {
    assert_fails(parse_duration("18446744073709551615s 1000ms"), ErrorKind::Usage, "too");
}

#[test]
fn a_huge_url_gets_a_short_refusal() {
    let url = format!("redis://127.0.0.1:1?timeout={}", "x".repeat(50_000_000));
    let message = Client::connect(&url).unwrap_err().to_string();
    assert!(message.len() < 200 && message.contains("limit"), "{} bytes", message.len());
}

#[test]
fn a_variable_that_is_not_utf_8_is_not_called_unset() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_probe"));
    let program = Process::spawn(command.env("REDIS_LOCK_URL", OsStr::from_bytes(b"redis://\xff")));
    assert!(program.ask("result k").ends_with("REDIS_LOCK_URL is not valid UTF-8"));
}
