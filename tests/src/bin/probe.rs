//! Does on command what a test cannot do in its own process: use the global client, or fork.
//!
//! Each line is answered with `ok`, `error: …` or `panic: …`, after whatever it prints itself.

use std::{io, panic, process, ptr};

use redis_synchronized::{Client, Error, global, init, redis_synchronized};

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
        ["visit", url, key] => Client::connect(url)?.mutex(key).lock()?.unlock()?,
        ["fork", key] => fork(key)?,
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
