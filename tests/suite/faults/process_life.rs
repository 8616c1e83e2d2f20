//! Exit, the end of a thread, a pause of the process, and a log subscriber that misbehaves.

use std::cell::RefCell;
use std::sync::mpsc::{self, Sender};
use std::{iter, thread};

use kit::{Admin, Server, until};
use redis_synchronized::{Client, Error, redis_synchronized};

use crate::support::*;

#[test]
fn a_program_that_logs_and_exits_under_a_lock_gets_its_status() {
    let server = Server::start();
    let program = probe(&[("REDIS_LOCK_URL", &server.url())]);
    program.send("log_and_exit");
    assert_eq!(program.finish().code(), Some(0));
}

#[test]
fn nested_calls_re_enter_in_the_destructor_of_a_thread_local() {
    #[redis_synchronized(key = KEY, client = client, wait = 1)]
    fn nest(client: &Client, depth: u8) -> Result<(), Error> {
        if depth == 0 { Ok(()) } else { nest(client, depth - 1) }
    }
    struct Flush(Client, Sender<Result<(), Error>>);
    impl Drop for Flush {
        fn drop(&mut self) {
            self.1.send(nest(&self.0, 2)).unwrap();
        }
    }
    thread_local!(static FLUSH: RefCell<Option<Flush>> = const { RefCell::new(None) });

    let (server, client) = server_and_client();
    let (sender, result) = mpsc::channel();
    let thread = thread::spawn(move || {
        // Destructors run newest first, so this one comes after any of the library's.
        FLUSH.set(Some(Flush(client.clone(), sender)));
        nest(&client, 0)
    });
    assert_eq!((thread.join().unwrap(), result.recv().unwrap()), (Ok(()), Ok(())));
    assert_eq!(token(&server), None);
}

#[test]
fn a_lock_in_a_destructor_outlives_the_subscribers_thread_locals() {
    for history in ["locked_before", "first_lock"] {
        let server = Server::start();
        let program = probe(&[("REDIS_LOCK_URL", &server.url())]);
        program.send(&format!("trace_in_destructor {history}"));
        let mut lines: Vec<_> =
            iter::repeat_with(|| program.reply()).take_while(|line| line != "ok").collect();
        // Nothing shows that a thread is ending before its first lock. There the panic is caught.
        lines.retain(|line| history == "locked_before" || line == "the body runs");
        assert_eq!(lines, ["the body runs"]);
        assert_eq!(server.keys(), [""; 0]);
    }
}

#[test]
fn a_pause_of_the_process_is_not_blamed_on_redis() {
    let server = Server::start();
    // The pause begins long before the first renewal is due.
    let worker = holding_worker(&server, &format!("lock {KEY} ttl=3"));
    worker.pause();
    until("the key expires", || token(&server).is_none());
    worker.resume();
    let answer = worker.ask("unlock");
    assert!(answer.starts_with("Lost") && answer.contains("this process was paused"), "{answer}");
    assert!(!answer.contains("Redis"), "{answer}");
}

#[test]
fn renewals_go_on_while_the_log_blocks_or_panics_on_a_loss() {
    for behaviour in ["blocks", "panics"] {
        let server = Server::start();
        let program = probe(&[("REDIS_LOCK_URL", &server.url())]);
        assert_eq!(program.ask(&format!("lose_one_of_two {behaviour}")), "the log is called");
        assert_eq!(program.reply(), "ok", "{behaviour}");
    }
}
