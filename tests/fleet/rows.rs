//! The cases.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};
use std::{env, io, mem};

use clap::ValueEnum;
use kit::{Admin, Server};
use redis_synchronized::Cancel;

use crate::crowd::{Crowd, HOARD, Role};
use crate::load::Load;
use crate::site::{Kind, Memory, Site};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Row {
    /// `redis-lock run -w 1m KEY sleep 15`, all at one instant
    Commands,
    /// Holders, whose primaries stall for 3 s
    Stall,
    /// The load of holders
    Holders,
    /// The same, with a dead replica
    DeadReplica,
    /// The load of clients that wait for one key
    Waiters,
    /// The load of clients of a cache that have had no lock for a minute
    Idle,
    /// Clients of a cache, which sweep 20,000 dead locks
    Sweep,
    /// Holders of weight 2, of which one dies while 100 heavier ones wait
    Weights,
    /// New keys with a fence in each second, on a cache
    Fences,
    /// Jobs that are marked as done, on a cache
    Marks,
}

impl Row {
    pub(crate) fn usual_size(self) -> usize {
        match self {
            Self::Stall => 300,
            Self::Holders | Self::DeadReplica | Self::Waiters | Self::Idle => 500,
            Self::Commands | Self::Sweep | Self::Fences | Self::Marks => 1000,
            Self::Weights => 5000,
        }
    }

    pub(crate) fn run(self, kind: Kind, size: usize) -> String {
        let is_on_cache = matches!(self, Self::Idle | Self::Sweep | Self::Fences | Self::Marks);
        let site = &Site::start(kind, if is_on_cache { Memory::Cache } else { Memory::Unlimited });
        let crowd = |role| Crowd::start(&site.url, role, size);
        match self {
            Self::Commands => commands(site, size),
            Self::Stall => stall(site, size),
            Self::Holders => load_of(site, size, || crowd(Role::Holder)),
            Self::DeadReplica => {
                site.others()[0].stop();
                load_of(site, size, || crowd(Role::Holder))
            }
            Self::Waiters => {
                let _holder = Crowd::start(&site.url, Role::Holder, 1);
                load_of(site, size, || crowd(Role::Waiter))
            }
            Self::Idle => load_of(site, size, || {
                let clients = crowd(Role::Past);
                sleep(60 * SECOND);
                clients
            }),
            Self::Sweep => format!("{}; with one client, {}", sweep(site, size), sweep(site, 1)),
            Self::Weights => weights(site, size),
            Self::Fences => fences(site, size),
            Self::Marks => marks(site, size),
        }
    }
}

/// What each of `count` clients adds to the load, while that lasts which `start` gives.
fn load_of<T>(site: &Site, count: usize, start: impl FnOnce() -> T) -> String {
    let groups = [&site.deployment.primaries()[..], &site.others()];
    let (base, connections) = (Load::during(groups, 4 * SECOND), site.total("connected_clients"));
    let _clients = start();
    sleep(6 * SECOND);
    let load = Load::during(groups, 15 * SECOND);
    let [primaries, others] = [0, 1].map(|it| load[it].beyond(base[it], count as f64));
    let connections = (site.total("connected_clients") - connections) / count as f64;
    format!("primaries: {connections:.1} connections, {primaries}; others: {others}")
}

fn commands(site: &Site, count: usize) -> String {
    let program =
        env::current_exe().expect("cannot find this program").with_file_name("redis-lock");
    let (gate, closed_by) = io::pipe().expect("no pipe");
    let start = |key| {
        let mut command = Command::new("sh");
        command.args(["-c", r#"read -r _; exec "$0" run -w 1m "lock:$1" sleep 15"#]).arg(&program);
        command.arg(format!("{key}")).env("REDIS_LOCK_URL", &site.url).stderr(Stdio::null());
        command.stdin(gate.try_clone().expect("no descriptor")).spawn().expect("cannot start it")
    };
    let children = Vec::from_iter((0..count).map(start));
    let started = Instant::now();
    drop(closed_by);
    let mut statuses = BTreeMap::<_, usize>::new();
    for mut child in children {
        *statuses.entry(child.wait().expect("cannot wait").code().unwrap_or(-1)).or_default() += 1;
    }
    format!("exit statuses {statuses:?}, after {:.0?}", started.elapsed())
}

fn stall(site: &Site, count: usize) -> String {
    let (holders, primaries) =
        (Crowd::start(&site.url, Role::Holder, count), site.deployment.primaries());
    sleep(5 * SECOND);
    let before = Load::of(&primaries);
    primaries.iter().for_each(|primary| primary.pause());
    sleep(3 * SECOND);
    primaries.iter().for_each(|primary| primary.resume());
    sleep(11 * SECOND);
    let load = Load::of(&primaries).beyond(before, count as f64);
    format!("{} lost, {:.1} dials each in 14 s", holders.losses(), load.dials)
}

fn sweep(site: &Site, count: usize) -> String {
    let (primaries, bystander) = (site.deployment.primaries(), site.client());
    let _clients = Crowd::start(&site.url, Role::Past, count - 1);
    drop(Crowd::start(&site.url, Role::Hoarder, 1));
    let (before, started, mut waits) = (Load::of(&primaries), Instant::now(), Vec::new());
    while site.deployment.primary_of("hoard").query::<usize>(&["DBSIZE"]) > HOARD / 100 {
        for _ in 0..20 {
            let asked = Instant::now();
            drop(bystander.mutex("{hoard}:bystander").lock().expect("no lock"));
            waits.push(asked.elapsed());
            sleep(SECOND / 100);
        }
    }
    let took = started.elapsed();
    sleep(5 * SECOND);
    let scripts = Load::of(&primaries).beyond(before, 1.0).scripts - 2.0 * waits.len() as f64;
    waits.sort();
    let p99 = waits[waits.len() * 99 / 100];
    format!("{scripts:.0} scripts, swept after {took:.0?}, a bystander's p99 {p99:.1?}")
}

fn weights(site: &Site, count: usize) -> String {
    let (client, permits) = (site.client(), 2 * count as u32);
    let semaphore = client.semaphore("lock:shared", permits).weight(2).fair(true);
    let guards = Vec::from_iter((1..count).map(|_| semaphore.acquire_owned().expect("no permit")));
    // This one dies: it is never released, and its `max_hold` ends its renewals.
    mem::forget(semaphore.max_hold(10 * SECOND).acquire_owned().expect("no permit"));
    let cancel = Cancel::new();
    let heavy =
        site.client().semaphore("lock:shared", permits).weight(3).fair(true).cancel(&cancel);
    for heavy in vec![heavy; 100] {
        thread::spawn(move || drop(heavy.acquire()));
    }
    let primary = &[site.deployment.primary_of("lock:shared")][..];
    sleep(3 * SECOND);
    let [before] = Load::during([primary], 6 * SECOND);
    sleep(2 * SECOND);
    let [after] = Load::during([primary], 6 * SECOND);
    cancel.cancel();
    let lost = guards.iter().filter(|guard| !guard.is_held()).count();
    format!(
        "Redis at {:.0}% before and {:.0}% after, {lost} lost",
        before.cpu * 100.0,
        after.cpu * 100.0
    )
}

fn fences(site: &Site, rate: usize) -> String {
    const SECONDS: u32 = 20;
    const THREADS: usize = 20;
    let (client, started) = (site.client(), Instant::now());
    let order = |number: usize| {
        sleep((SECOND * number as u32 / rate as u32).saturating_sub(started.elapsed()));
        let guard = client.mutex(format!("lock:order:{number}")).name("order").lock();
        guard.and_then(|guard| guard.fence()).expect("no fence");
    };
    thread::scope(|scope| {
        for first in 0..THREADS {
            scope.spawn(move || (first..rate * SECONDS as usize).step_by(THREADS).for_each(order));
        }
    });
    let took = started.elapsed();
    format!("{:.3} MB cannot be evicted after {took:.0?}", unevictable_bytes(site) / 1e6)
}

fn marks(site: &Site, count: usize) -> String {
    let (client, before) = (site.client(), unevictable_bytes(site));
    for job in 0..count {
        let once = client.once(format!("lock:report:{job}"), 3600 * SECOND);
        once.run(|_| Ok::<(), redis_synchronized::Error>(())).expect("no job");
    }
    format!("{:.0} bytes each cannot be evicted", (unevictable_bytes(site) - before) / count as f64)
}

fn unevictable_bytes(site: &Site) -> f64 {
    let on = |primary: &Server| {
        let (mut pipeline, mut connection) = (redis::pipe(), primary.connect().expect("no server"));
        for key in primary.keys() {
            pipeline.cmd("PTTL").arg(&key).cmd("MEMORY").arg(&["USAGE", &key, "SAMPLES", "0"]);
        }
        let sizes: Vec<(i64, Option<f64>)> = pipeline.query(&mut connection).unwrap_or_default();
        sizes.into_iter().filter_map(|(left, bytes)| bytes.filter(|_| left == -1)).sum::<f64>()
    };
    site.deployment.primaries().into_iter().map(on).sum()
}
