//! Redis is down, or has just come back, as cron starts the command.

use std::thread;
use std::time::Duration;

use kit::{Admin, Server};
use rustix::process::Signal;

use crate::support::{Wrapper, signal, typed};

#[test]
fn a_wait_covers_a_restart_at_its_start() {
    let server = Server::start();
    server.stop();
    let commands = [
        "run -w 1m job -- true",
        "run other -- true",
        "latch count-down --count 1 latch east",
        "latch wait --count 1 -w 1m latch",
        "barrier --parties 1 -w 1m barrier",
    ];
    let commands = commands.map(|line| Wrapper::typed(&server.url(), line));
    // The length of the outage.
    thread::sleep(Duration::from_secs(1));
    server.restart();
    commands.iter().for_each(|command| drop(command.wait().ok()));
}

#[test]
fn a_command_that_only_tries_waits_out_the_pause_after_a_restart() {
    let server = Server::start();
    server.restart();
    let url = format!("{}?restart_grace=3", server.url());
    let commands = [
        "run -n job -- true",
        "latch wait --count 0 -w 0 latch",
        "barrier --parties 1 -w 0 barrier",
    ];
    for command in commands.map(|line| Wrapper::typed(&url, line)) {
        command.wait().ok();
    }
}

#[test]
fn the_wait_for_the_first_connection_ends_with_its_limit_or_a_signal() {
    let server = Server::start();
    server.pause();
    let url = format!("{}?timeout=200ms", server.url());
    for options in ["-n", "-w 0.5"] {
        typed(&url, &format!("run {options} job -- true")).failed(69, "no answer");
    }
    let relay = kit::Relay::to(server.port());
    let waiting =
        Wrapper::typed(&format!("{}?timeout=200ms", relay.url()), "run -w 1h job -- true");
    kit::until("it has dialed twice", || relay.connections() > 1);
    signal(waiting.pid(), Signal::TERM);
    waiting.wait().failed(143, "");
}
