//! The `testing` feature gives users a private server that ends with their test.

use std::collections::HashSet;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::{io, thread};

use kit::{Admin, Process, Server, until};
use redis_synchronized::testing;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType};

use crate::support::child;

fn listens(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

#[test]
fn servers_started_together_each_answer_on_their_own_port() {
    let starts: Vec<_> = (0..16).map(|_| thread::spawn(Server::start)).collect();
    let servers: Vec<_> = starts.into_iter().map(|s| s.join().unwrap()).collect();
    let ports: HashSet<_> = servers.iter().map(Server::port).collect();
    assert_eq!(ports.len(), servers.len());
    for server in &servers {
        let answering = server.info("process_id").map(|id| id.parse().unwrap());
        assert_eq!(answering, server.pid());
    }
}

#[test]
fn a_restart_keeps_the_port_and_only_persisted_data() {
    for (appendonly, kept) in [("no", 0), ("yes", 1)] {
        let server = Server::start_with(["--appendonly", appendonly]);
        server.run(&["SET", "key", "value"]);
        server.stop();
        assert!(!listens(server.port()));
        assert_eq!(server.pid(), None);
        server.restart();
        assert_eq!(server.keys().len(), kept);
    }
}

#[test]
fn a_stopped_server_keeps_its_port_and_its_cluster_bus_port() {
    let server = Server::start();
    server.stop();
    for port in [server.port(), server.port() + 10_000] {
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        let bound = rustix::net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], port)));
        assert_eq!(bound, Err(Errno::ADDRINUSE));
    }
}

#[test]
fn dropping_a_paused_server_leaves_nothing() {
    let server = Server::start();
    let (port, dir) = (server.port(), server.dir().to_owned());
    server.pause();
    drop(server);
    assert!(!listens(port));
    assert!(!dir.exists());
}

#[test]
fn a_paused_server_dies_with_a_killed_test() {
    if child::input().is_some() {
        let server = Server::start();
        server.pause();
        println!("\nserver {} {}", server.port(), server.dir().display());
        io::stdin().lines().count();
        return;
    }
    let test = Process::spawn(&mut child::this_test(""));
    let mut lines = std::iter::repeat_with(|| test.reply());
    let line = lines.find(|line| line.starts_with("server ")).unwrap();
    let (port, dir) = line["server ".len()..].split_once(' ').unwrap();
    let (port, dir) = (port.parse().unwrap(), Path::new(dir));
    assert!(listens(port) && dir.exists());

    test.kill();
    until("the server is gone", || !listens(port) && !dir.exists());
}

#[test]
fn a_missing_binary_is_named_with_the_remedy() {
    if child::input().is_some() {
        drop(Server::start());
        return;
    }
    let mut test = child::this_test("");
    let output = test.env("PATH", "/nowhere").env_remove("REDIS_SERVER");
    let stderr = String::from_utf8(output.output().unwrap().stderr).unwrap();
    assert!(stderr.contains("cannot run \"redis-server\""), "{stderr}");
    assert!(stderr.contains("set REDIS_SERVER"), "{stderr}");
}

#[test]
#[should_panic(expected = "no-such-option")]
fn a_bad_argument_shows_the_servers_complaint() {
    drop(Server::start_with(["--no-such-option", "1"]));
}

#[test]
fn every_call_of_init_gives_the_server_behind_the_global_client() {
    let calls = [(); 4].map(|()| thread::spawn(testing::init));
    let servers = calls.map(|call| call.join().unwrap());
    let mutex = redis_synchronized::global().unwrap().mutex("lock:init");
    let _guard = mutex.lock().unwrap();
    assert!(servers.iter().all(|server| server.pttl("lock:init") > 0));
}
