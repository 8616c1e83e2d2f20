//! `latch`.

use kit::{Admin, Server};
use rustix::process::Signal;

use crate::support::{Wrapper, cli, signal, typed, until_sleeping};

#[test]
fn a_latch_opens_once_enough_distinct_names_have_counted() {
    let server = Server::start();
    let url = server.url();
    let left = || typed(&url, "latch show --count 2 job").ok();
    assert_eq!((&*left(), server.keys().len()), ("2\n", 0));
    let waiter = Wrapper::typed(&url, "latch wait --count 2 job");
    until_sleeping(&server.client(), 1);
    for _retry in 0..2 {
        assert_eq!(typed(&url, "latch count-down --count 2 job east").ok(), "");
        assert_eq!(left(), "1\n");
    }
    typed(&url, "latch wait --count 2 -w 50ms job").failed(75, "1 to go");
    typed(&url, "latch count-down -v --count 2 job west").failed(0, "0 of 2 to go");
    waiter.wait().ok();
    typed(&url, "latch wait --count 2 -w 0 job").ok();
    assert_eq!(left(), "0\n");
}

#[test]
fn unlock_resets_a_latch_with_consent_and_its_waiters_are_told() {
    let server = Server::start();
    let url = format!("{}?ttl=1s", server.url());
    typed(&url, "latch count-down --count 2 job east").ok();
    let waiter = Wrapper::typed(&url, "latch wait --count 2 job");
    until_sleeping(&server.client(), 1);
    typed(&url, "unlock job").failed(64, "--yes");
    assert_eq!(typed(&url, "unlock --yes --json job").json()["unlocked"], true);
    waiter.wait().failed(77, "lost counts");
    assert_eq!(typed(&url, "latch show --count 2 job").ok(), "2\n");
}

#[test]
fn a_signal_ends_the_wait_and_leaves_no_waiter_behind() {
    let server = Server::start();
    let client = server.client();
    let waiter = Wrapper::typed(&server.url(), "latch wait --count 2 job");
    until_sleeping(&client, 1);
    signal(waiter.pid(), Signal::TERM);
    waiter.wait().failed(143, "");
    assert_eq!(client.status("job").unwrap().sleeping, 0);
}

#[test]
fn a_latch_of_zero_is_open() {
    let server = Server::start();
    typed(&server.url(), "latch wait --count 0 job").ok();
}

#[test]
fn keep_says_how_long_a_latch_stays() {
    let server = Server::start();
    let arguments = ["latch", "count-down", "--count", " 2", "--keep", "3 Days", "job", "a"];
    cli(&server.url(), &arguments).ok();
    assert_eq!((server.pttl("job") - 1) / 3_600_000, 71);
}

#[test]
fn misuse_is_refused_and_counts_nothing() {
    let server = Server::start();
    let url = server.url();
    let _held = server.client().mutex("lock").lock().unwrap();
    typed(&url, "latch count-down --count 2 job a").ok();
    for (line, cause) in [
        ("latch count-down --count 0 job b", "must agree"),
        ("latch count-down --count -1 job b", "whole number"),
        ("latch count-down --count 100001 new b", "from 0 to 100000"),
        ("latch count-down --count 3 job b", "must agree"),
        ("latch wait --count 3 job", "must agree"),
        ("latch show --count 3 job", "must agree"),
        ("latch wait --count 2 lock", "must agree"),
        ("latch count-down job b", "--count"),
        ("latch count-down --count 2 job", "<NAME>"),
        ("latch count-down --count 2 job ", "the name has 0 bytes"),
        ("latch wait --count 2 -w soon job", "not a duration"),
        ("run job -- true", "a latch"),
    ] {
        typed(&url, line).failed(64, cause);
    }
    assert_eq!(typed(&url, "latch show --count 2 job").ok(), "1\n");
}
