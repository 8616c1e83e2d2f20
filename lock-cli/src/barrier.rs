//! `barrier`: joins, waits for one round, and leaves.
//!
//! A script that comes back to the key joins a new barrier, once all have left the last one.

use std::time::{Duration, Instant};

use redis_synchronized::{Client, ClientBuilder, Error};

use crate::args::Barrier;
use crate::exit::{self, Outcome};
use crate::{interrupt, output};

pub(crate) fn barrier(mut builder: ClientBuilder, arguments: &Barrier) -> Outcome {
    if let Some(label) = &arguments.label {
        builder = builder.label(label);
    }
    let started = Instant::now();
    let leads = interrupt::until_signal(builder, |client| pass(client, arguments, started))?;
    output::print(if leads { "leader\n" } else { "follower\n" })?;
    Ok(exit::OK)
}

/// Returns whether this member leads.
fn pass(client: &Client, arguments: &Barrier, started: Instant) -> Result<bool, Error> {
    let Barrier { key, parties, wait, ttl, .. } = arguments;
    let time_left = || wait.unwrap_or(Duration::MAX).saturating_sub(started.elapsed());
    let mut barrier = client.barrier(key, *parties).ttl(ttl.unwrap_or(client.default_ttl()));
    if wait.is_some() {
        barrier = barrier.wait(time_left());
    }
    barrier.join()?.wait_for(time_left())
}
