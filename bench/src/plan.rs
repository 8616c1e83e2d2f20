//! What a row of the benchmark is made of.

use std::collections::BTreeMap;

use crate::environment::Network;
use crate::job::{Nanos, Shape, Work};

pub struct Row {
    pub name: &'static str,
    pub title: &'static str,
    /// The first is ours, which the targets are about.
    pub contenders: Vec<Contender>,
    pub targets: Vec<Target>,
    pub timing: Timing,
}

#[derive(Clone, Copy)]
pub struct Contender {
    pub name: &'static str,
    pub work: Work,
    pub shape: Shape,
    pub network: Network,
    pub harness_holds: HarnessHolds,
}

/// The holds that the harness itself has on a contender's keys.
#[derive(Clone, Copy)]
pub enum HarnessHolds {
    None,
    /// Every key is taken throughout, so the contender only waits.
    Writers,
    /// This many on the first key.
    Readers(usize),
}

#[derive(Clone, Copy)]
pub enum Timing {
    /// Rounds whose number and length the command line may change.
    Rounds { warm_up: Nanos, length: Nanos },
    /// One round, whose length is part of the workload.
    Once { warm_up: Nanos, length: Nanos },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    Rate,
    /// The inverse of the rate.
    Time,
    P99,
    Longest,
    /// The median time that unlocking takes.
    Release,
    /// How far the process that is furthest from an equal share of the sections is from it.
    Imbalance,
    /// The longest that one script has blocked the server, if that is 0.5 ms or more.
    LongestScript,
    Lost,
    BytesEach,
    MoreThreads,
    Commands,
    Connections,
    ClientCpu,
    ServerCpu,
    RelayCpu,
    ClientCpuEach,
    ServerCpuEach,
}

pub type Figures = BTreeMap<Metric, f64>;

#[derive(Clone, Copy)]
pub struct Target(pub Metric, pub Bound, pub Base);

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    /// The row only gives a figure.
    Unbounded,
}

/// What our figure is divided by before it is held against the bound.
#[derive(Clone, Copy)]
pub enum Base {
    Absolute,
    /// The best figure among the [`PEERS`] that ran.
    BestPeer,
    Of(&'static str),
}

pub const PEERS: [&str; 4] = ["recipe", "rslock", "redlock", "python-redis-lock"];
