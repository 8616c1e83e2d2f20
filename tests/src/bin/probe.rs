//! Does on command what a test cannot do in its own process: use the global client, fork or exit.
//!
//! Each line is answered with `ok`, `error: …` or `panic: …`, after whatever it prints itself.

use std::cell::Cell;
use std::time::Duration;
use std::{io, mem, panic, process, ptr, thread};

use redis_synchronized::{Client, ClientBuilder, Error, global, init, redis_synchronized};
use tracing_subscriber::fmt::format::FmtSpan;

fn main() {
    panic::set_hook(Box::new(|panic| {
        println!("panic: {}", panic.payload_as_str().unwrap_or_default());
    }));
    for line in io::stdin().lines().map_while(Result::ok) {
        match panic::catch_unwind(|| obey(&Vec::from_iter(line.split(' ')))) {
            Ok(Ok(())) => println!("ok"),
            Ok(Err(error)) => println!("error: {error}"),
            Err(_) => {}
        }
    }
}

fn obey(words: &[&str]) -> Result<(), Error> {
    match *words {
        ["ping"] => {}
        ["init", url] => init(Client::connect(url)?)?,
        ["unit", key] => unit(key),
        ["value", key] => assert_eq!(value(key), 7),
        ["result", key] => result(key)?,
        ["patient", seconds] => patient(seconds.parse().ok().map(Duration::from_secs)),
        ["try_once"] => try_once()?,
        ["nightly"] => nightly()?,
        ["visit", url, key] => Client::connect(url)?.mutex(key).lock()?.unlock()?,
        ["fork", key] => fork(key)?,
        ["forks", count] => forks(count.parse().unwrap())?,
        ["fork_while_connecting"] => fork_while_connecting(),
        ["log_and_exit"] => log_and_exit(),
        ["trace_in_destructor", history] => trace_in_destructor(history == "locked_before"),
        ["lose_one_of_two", log] => lose_one_of_two(log == "panics")?,
        _ => panic!("unknown command {words:?}"),
    }
    Ok(())
}

#[redis_synchronized(key = "{key}", wait = 0.1)]
fn unit(key: &str) {
    println!("the body runs");
}

#[redis_synchronized(key = "{key}", wait = 0.1)]
fn value(key: &str) -> u32 {
    println!("the body runs");
    7
}

#[redis_synchronized(key = "{key}", wait = 0.1)]
fn result(key: &str) -> Result<(), Error> {
    println!("the body runs");
    Ok(())
}

#[redis_synchronized(key = "lock:patient", wait = wait)]
fn patient(wait: Option<Duration>) {
    println!("the body runs");
}

#[redis_synchronized(key = "lock:once", wait = 0)]
fn try_once() -> Result<(), Error> {
    println!("the body runs");
    Ok(())
}

#[redis_synchronized(key = "lock:nightly", ttl = 3, wait = 0, min_hold = "10m", on_busy = Ok(()))]
fn nightly() -> Result<(), Error> {
    println!("the body runs");
    Ok(())
}

fn fork(key: &str) -> Result<(), Error> {
    let client = global()?;
    let guard = client.mutex(key).lock()?;
    // SAFETY: the only other threads are the library's, which is what this puts to the test.
    if unsafe { libc::fork() } == 0 {
        let (held, entered) = (guard.is_held(), client.mutex(key).try_lock()?.is_some());
        let unlock = guard.unlock().map_err(|error| error.kind());
        let other = client.mutex("lock:child").run(|guard| guard.check());
        println!("child: held {held}, entered {entered}, unlock {unlock:?}, other key {other:?}");
        process::exit(0);
    }
    // SAFETY: `wait` takes a null pointer for a status that is not wanted.
    unsafe { libc::wait(ptr::null_mut()) };
    println!("parent: unlock {:?}", guard.unlock());
    Ok(())
}

/// Forks `count` times in a row, after a contended lock has started every kind of thread.
fn forks(count: u32) -> Result<(), Error> {
    let guard = ClientBuilder::from_env()?.connect()?.mutex("lock:forks").lock()?;
    let waiter = thread::spawn(contend);
    kit::until("it waits", || global().unwrap().status("lock:forks").unwrap().queued > 0);
    guard.unlock()?;
    waiter.join().unwrap();
    (0..count).for_each(|_| in_child(contend_on_four_threads));
    Ok(())
}

/// Forks on the next line of input, which the test sends while another thread is connecting.
fn fork_while_connecting() {
    let connecting = thread::spawn(contend);
    // The main loop has the lock of the standard input.
    // SAFETY: the buffer has the one byte that is asked for.
    unsafe { libc::read(0, [0_u8].as_mut_ptr().cast(), 1) };
    in_child(contend_on_four_threads);
    println!("the child is done");
    connecting.join().unwrap();
}

fn in_child(work: fn()) {
    let mut status = 0;
    // SAFETY: the child uses only the library and the allocator, which are what this puts to the test.
    // `wait` gets a valid pointer.
    unsafe {
        if libc::fork() == 0 {
            libc::alarm(20);
            libc::_exit(panic::catch_unwind(work).is_err().into());
        }
        libc::wait(&raw mut status);
    }
    assert_eq!(status, 0, "the child hung or failed");
}

fn contend_on_four_threads() {
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..3).for_each(|_| contend()));
        }
    });
}

#[redis_synchronized(key = "lock:forks")]
fn contend() {
    thread::sleep(Duration::from_micros(300));
}

/// The subscriber's thread-local is newer than the library's, so `exit` destroys it first.
#[redis_synchronized(key = "lock:main")]
fn log_and_exit() {
    tracing_subscriber::fmt().with_writer(io::sink).init();
    tracing::info!("done");
    process::exit(0);
}

/// Takes a lock in a thread-local's destructor, after the subscriber's thread-locals are gone.
fn trace_in_destructor(has_locked_before: bool) {
    struct Flush;
    impl Drop for Flush {
        fn drop(&mut self) {
            unit("lock:flush");
        }
    }
    thread_local!(static FLUSH: Cell<Option<Flush>> = const { Cell::new(None) });

    tracing_subscriber::fmt().with_span_events(FmtSpan::FULL).with_writer(io::sink).init();
    let thread = thread::spawn(move || {
        FLUSH.set(Some(Flush));
        tracing::info_span!("work").in_scope(|| has_locked_before.then(contend));
    });
    thread.join().unwrap();
}

/// Lets one lock run out while the log blocks for ever or `panics`, and checks on another.
fn lose_one_of_two(panics: bool) -> Result<(), Error> {
    let writer = move || -> io::Sink {
        println!("the log is called");
        loop {
            if panics {
                panic::resume_unwind(Box::new(()));
            }
            thread::park();
        }
    };
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(writer).init();
    let ttl = Duration::from_secs(1);
    let kept = global()?.mutex("lock:kept").ttl(ttl).lock()?;
    let lost = global()?.mutex("lock:lost").max_hold(ttl / 2).lock_owned()?;
    mem::forget(lost);
    kept.watch().wait_for(ttl * 3);
    kept.unlock()
}
