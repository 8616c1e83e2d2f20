//! Clients in other languages can share a lock, and data is never mistaken for one.

use std::path::Path;
use std::process::Command;
use std::thread;

use kit::{Admin, Process, Server};
use redis_synchronized::{Error, ErrorKind};

use crate::support::*;

#[test]
fn redis_py_node_and_rust_keep_one_counter_exact() {
    const ROUNDS: u32 = 100;
    let server = Server::start();
    server.run(&["SET", "count", "0"]);
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("clients");
    // `scripts/test` installs their libraries.
    let others = [("python3", "count.py"), ("node", "count.js")].map(|(program, script)| {
        let arguments = [&server.url(), KEY, &ROUNDS.to_string()];
        Process::spawn(Command::new(program).arg(scripts.join(script)).args(arguments))
    });
    others.iter().for_each(|it| assert_eq!(it.reply(), "ready"));
    others.iter().for_each(|it| it.send("go"));

    let mutex = server.client().mutex(KEY);
    let mut interleaved = 0;
    let mut mine = 0;
    for _ in 0..ROUNDS {
        let guard = mutex.lock().unwrap();
        let count: u32 = server.query(&["GET", "count"]);
        thread::sleep(ms(1));
        interleaved += u32::from(count != mine);
        mine = count + 1;
        server.run(&["SET", "count", &mine.to_string()]);
        guard.unlock().unwrap();
        thread::sleep(ms(2));
    }
    others.iter().for_each(|it| assert!(it.finish().success()));
    assert_eq!(server.query::<u32>(&["GET", "count"]), 3 * ROUNDS);
    assert!(interleaved > 0, "they never contended");
}

#[test]
fn set_nx_is_refused_while_we_hold() {
    let server = Server::start();
    let set_nx = || server.query::<bool>(&["SET", KEY, "theirs", "NX", "PX", "60000"]);
    let guard = hold(&server.client());
    assert!(!set_nx());
    guard.unlock().unwrap();
    assert!(set_nx());
}

/// Commands that put a value of each type at the key. Some clients store bytes that are not UTF-8.
const VALUES: [&[&str]; 4] = [
    &["SET", KEY, "theirs"],
    &["SETBIT", KEY, "0", "1"],
    &["HSET", KEY, "owner", "1"],
    &["RPUSH", KEY, "item"],
];

#[test]
fn an_expiring_key_of_any_type_is_busy_until_it_goes() {
    let server = Server::start();
    let client = server.client();
    for write in VALUES {
        server.run(write);
        server.run(&["PEXPIRE", KEY, "60000"]);
        assert_fails(client.mutex(KEY).wait(ms(0)).lock(), ErrorKind::Busy, "another kind");
        let waiter = wait_for(client.mutex(KEY));
        until_queued(&client, 1);
        server.run(&["PEXPIRE", KEY, "50"]);
        outcome(waiter).unwrap().unlock().unwrap();
    }
}

#[test]
fn a_key_with_no_expiry_is_refused_and_left_alone() {
    let server = Server::start();
    let mutex = server.client().mutex(KEY);
    let dump = || server.query::<Vec<u8>>(&["DUMP", KEY]);
    for write in VALUES {
        server.run(write);
        let before = dump();
        for wait in [ms(0), PROMPTLY] {
            let body = |_: &_| -> Result<(), Error> { panic!("the body ran") };
            let result = within(PROMPTLY, || mutex.clone().wait(wait).run(body));
            assert_fails(result, ErrorKind::Usage, "data");
        }
        assert_eq!((dump(), server.pttl(KEY)), (before, -1));
        assert_eq!(server.keys(), [KEY]);
        server.run(&["DEL", KEY]);
    }
}

#[test]
fn the_moment_between_setnx_and_expire_is_not_data() {
    let fixture = Fixture::start();
    fixture.server.run(&["SETNX", KEY, "theirs"]);
    let first_look = fixture.relay.once(is::join, kit::Fault::HoldReply);
    let waiter = wait_for(fixture.ours.mutex(KEY));
    first_look.wait_answered();
    fixture.server.run(&["PEXPIRE", KEY, "300"]);
    first_look.lift();
    outcome(waiter).unwrap().unlock().unwrap();
}
