//! Each blocking contender, as its own documentation would have it used.

use std::env;
use std::process::Command;

use bench::{Recipe, TTL, tuned_client};
use redis_synchronized::{Error, Guard, global, redis_synchronized};
use redlock::RedLock;

use super::meter::Span;
use crate::job::Lock;

type Body<'a> = &'a dyn Fn() -> Span;
type Outcome = Result<Span, Box<dyn std::error::Error>>;

/// Runs a body with a key locked.
pub type Section = Box<dyn FnMut(&str, Body) -> Outcome>;

/// One thread's way to run sections.
pub fn open(lock: Lock, urls: &[String]) -> Result<Section, Box<dyn std::error::Error>> {
    Ok(match lock {
        Lock::Attribute => Box::new(|key, body| Ok(exclusive(key, body)?)),
        Lock::Fair => Box::new(|key, body| Ok(fair(key, body)?)),
        Lock::Fence => Box::new(|key, body| Ok(fenced(key, body)?)),
        Lock::Read => Box::new(|key, body| Ok(read(key, body)?)),
        Lock::Permit => Box::new(|key, body| Ok(permit(key, body)?)),
        Lock::Background => Box::new(|key, body| Ok(background(key, body)?)),
        Lock::Upgraded => Box::new(|key, body| Ok(upgraded(key, body)?)),
        Lock::Weighted => Box::new(|key, body| Ok(weighted(key, body)?)),
        Lock::Job => Box::new(|key, body| Ok(job(key, fastrand::u64(..), body)?)),
        Lock::DoneJob => Box::new(|key, body| Ok(job(key, 0, body)?)),
        Lock::CountDown => Box::new(|key, body| {
            global()?.latch(format!("{key}:latch"), 2).count_down("the same")?;
            Ok(body())
        }),
        Lock::Plain => Box::new(|key, body| under([global()?.mutex(key).lock()?], body)),
        Lock::Owned => Box::new(|key, body| {
            let guard = global()?.mutex(key).lock_owned()?;
            let span = body();
            guard.unlock()?;
            Ok(span)
        }),
        Lock::Together(count) => {
            let keys = numbered(count);
            Box::new(move |_, body| under([global()?.mutex_all(&keys).lock()?], body))
        }
        Lock::InTurn(count) => {
            let keys = numbered(count);
            Box::new(move |_, body| {
                let guards = keys.iter().map(|key| global()?.mutex(key).lock());
                under(guards.collect::<Result<Vec<_>, _>>()?, body)
            })
        }
        Lock::OnceOurs => program("once-ours")?,
        Lock::OnceRecipe => program("once-recipe")?,
        Lock::Recipe => {
            let mut recipe = Recipe::connect(&urls[0])?;
            Box::new(move |key, body| Ok(recipe.run(key, body)?))
        }
        Lock::Redlock => {
            let manager = RedLock::new(urls.to_vec());
            Box::new(move |key, body| {
                let _guard = manager.acquire(key.as_bytes(), TTL.as_millis() as usize)?;
                Ok(body())
            })
        }
        Lock::Pings => {
            let mut connection = tuned_client(&urls[0])?.get_connection()?;
            let ping = redis::cmd("PING");
            Box::new(move |_, body| {
                ping.exec(&mut connection)?;
                let span = body();
                ping.exec(&mut connection)?;
                Ok(span)
            })
        }
        Lock::Nothing => Box::new(|_, body| Ok(body())),
    })
}

#[redis_synchronized(key = "{key}")]
fn exclusive(key: &str, body: Body) -> Result<Span, Error> {
    Ok(body())
}

#[redis_synchronized(key = "{key}", fair)]
fn fair(key: &str, body: Body) -> Result<Span, Error> {
    Ok(body())
}

#[redis_synchronized(key = "{key}", guard = guard)]
fn fenced(key: &str, body: Body) -> Result<Span, Error> {
    guard.fence()?;
    Ok(body())
}

#[redis_synchronized(key = "{key}", read)]
fn read(key: &str, body: Body) -> Result<Span, Error> {
    Ok(body())
}

#[redis_synchronized(key = "{key}", permits = 4)]
fn permit(key: &str, body: Body) -> Result<Span, Error> {
    Ok(body())
}

#[redis_synchronized(key = "{key}", background_release)]
fn background(key: &str, body: Body) -> Result<Span, Error> {
    Ok(body())
}

#[redis_synchronized(key = "{key}", upgradable, guard = guard)]
fn upgraded(key: &str, body: Body) -> Result<Span, Error> {
    guard.upgrade()?;
    Ok(body())
}

#[redis_synchronized(key = "{key}", permits = 4, weight = 2)]
fn weighted(key: &str, body: Body) -> Result<Span, Error> {
    Ok(body())
}

#[redis_synchronized(key = "{key}:{id}", once = 60, on_done = Ok(body()))]
fn job(key: &str, id: u64, body: Body) -> Result<Span, Error> {
    Ok(body())
}

fn under(guards: impl IntoIterator<Item = Guard>, body: Body) -> Outcome {
    let span = body();
    guards.into_iter().try_for_each(Guard::unlock)?;
    Ok(span)
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|key| format!("lock:part:{key}")).collect()
}

/// A whole run of one of the small programs beside this one stands for a section.
fn program(name: &str) -> std::io::Result<Section> {
    let mut command = Command::new(env::current_exe()?.with_file_name(name));
    Ok(Box::new(move |_, body| match command.status()? {
        status if status.success() => Ok(body()),
        status => Err(status.to_string().into()),
    }))
}
