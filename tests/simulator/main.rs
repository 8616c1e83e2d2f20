//! Runs the library in virtual time against a model of the servers, under seeded faults.
//!
//! The library here is its own source, from the public API down to the bytes of a request. Only its
//! lowest layer is another: `sys/` gives it threads, a clock and sockets from `runtime` and `world`.
//! A seed fixes a `setup`, what the `callers` do and what the `nemesis` does to them. `check` then
//! reads the `history`.

// These two crates reach the system past the library's `sys`, so this crate stands in for them.
extern crate self as r2d2;
extern crate self as zeitstempel;

#[path = "../../lock/src"]
#[allow(dead_code, unused_imports, reason = "a history uses only a part of the library")]
mod library {
    pub(crate) mod acquire;
    pub(crate) mod api;
    pub(crate) mod base;
    pub(crate) mod client;
    pub(crate) mod config;
    pub(crate) mod connection;
    pub(crate) mod deployment;
    pub(crate) mod holds;
    pub(crate) mod inspect;
    pub(crate) mod leases;
    pub(crate) mod local;
    pub(crate) mod observe;
    pub(crate) mod protocol;
    pub(crate) mod safety;
}

mod batch;
mod callers;
mod check;
mod history;
mod nemesis;
mod runtime;
mod setup;
mod sys;
mod totals;
mod world;

use std::cell::Cell;
use std::process::{self, ExitCode};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;
use std::{panic, thread};

use clap::Parser;
use fastrand::Rng;
use parking_lot::Mutex;

use self::library::*;
use self::runtime::read_clock as now;
use self::setup::{Deployment, Setup, Variant};
use self::sys::r2d2::{ManageConnection, NopErrorHandler, Pool, PooledConnection};
use self::totals::Totals;
use self::world::World;

thread_local!(static SEED: Cell<u64> = const { Cell::new(0) });

/// Runs the library in virtual time against a model of the servers, under seeded faults.
#[derive(Parser)]
struct Options {
    /// The seed of the first history. Each next one has the next.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[arg(long, default_value_t = 10_000)]
    histories: u64,
    /// Leaves out the seeds of other deployments.
    #[arg(long, value_enum)]
    deployment: Option<Deployment>,
    #[arg(long, value_enum, default_value_t = Variant::Usual)]
    variant: Variant,
    /// Prints every history, and not only the first few that fail in each way.
    #[arg(long)]
    print: bool,
    /// Stops at the first failure.
    #[arg(long)]
    fail_fast: bool,
}

fn main() -> ExitCode {
    let (options, started) = (Options::parse(), Instant::now());
    exit_on_panic();
    // The library draws one number for the whole process on its first long pause, which would otherwise
    // change whichever history came to it first.
    fastrand::seed(0);
    base::Backoff::exponential(world::TICK, world::TICK).pause();

    let (next_seed, totals) = (AtomicU64::new(options.seed), Mutex::new(Totals::default()));
    let work = || loop {
        let seed = next_seed.fetch_add(1, Relaxed);
        if seed >= options.seed + options.histories
            || (options.fail_fast && totals.lock().has_failed())
        {
            return;
        }
        if options.deployment.is_none_or(|wanted| wanted == deployment_of(seed)) {
            let (world, threads_left) = simulate(seed, options.variant);
            let findings = check::findings(&world, threads_left);
            totals.lock().add(seed, &world, &findings, options.print);
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let totals = totals.into_inner();
    print!("{totals}");
    eprintln!("in {:.1?}", started.elapsed());
    if totals.has_failed() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// A quorum has the fewest rules, and so gets the fewest histories.
fn deployment_of(seed: u64) -> Deployment {
    match seed % 10 {
        0..=2 => Deployment::Plain,
        3..=6 => Deployment::Sentinel,
        7..=8 => Deployment::Cluster,
        _ => Deployment::Quorum,
    }
}

/// Runs one history. Also returns how many of the library's threads outlived their clients.
fn simulate(seed: u64, variant: Variant) -> (World, usize) {
    SEED.set(seed);
    fastrand::seed(seed);
    let mut rng = Rng::with_seed(seed).fork();
    world::create(Setup::new(deployment_of(seed), variant, &mut rng), rng);
    world::with(if variant == Variant::Batch { batch::start } else { callers::start });
    let end = runtime::now() + world::with(nemesis::start);
    keep_ticking();
    runtime::run_until(end);
    world::with(callers::stop);
    world::with(batch::stop);
    let threads_left = runtime::finish();
    (world::take(), threads_left)
}

fn keep_ticking() {
    world::after(world::TICK, |world| {
        world.tick();
        check::observe(world);
        keep_ticking();
    });
}

/// A panic cannot unwind, since the library's destructors would block.
fn exit_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        println!("FAILED: a panic, with --seed {} --histories 1", SEED.get());
        process::exit(1);
    }));
}
