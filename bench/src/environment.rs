//! The servers of a row, the way to them, and what they can tell of a contender.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread;
use std::time::Duration;

use kit::{Admin, CacheLoad, Deployment, Relay, Server, Topology};
use nix::time::ClockId;

use crate::job::{self, Nanos, Schedule, now, sleep_until};

const RELAY_DELAY: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    Loopback(Topology),
    /// One server, with half a millisecond added to each round trip. The relay runs in the
    /// harness, so its CPU is charged to no contender.
    Relayed,
    /// One server under `volatile-lru`, where locks keep records. Nothing else fills it.
    Cache,
}

pub struct Environment {
    pub network: Network,
    relay: Option<Relay>,
    deployment: Deployment,
}

impl Environment {
    pub fn start(network: Network) -> Self {
        let deployment = match network {
            Network::Loopback(topology) => Deployment::start(topology),
            Network::Relayed => Deployment::start(Topology::Single),
            Network::Cache => {
                Deployment::start_with(Topology::Single, &CacheLoad::server_args("volatile-lru"))
            }
        };
        let relay = (network == Network::Relayed).then(|| delaying_relay(deployment.ports()[0]));
        Self { network, relay, deployment }
    }

    /// Our URL.
    pub fn url(&self) -> String {
        let direct = || self.deployment.url();
        self.relay.as_ref().map_or_else(direct, Relay::url)
    }

    /// The peers' URLs.
    pub fn plain_urls(&self) -> Vec<String> {
        match &self.relay {
            Some(relay) => vec![relay.url()],
            None => self.deployment.servers().iter().map(Server::url).collect(),
        }
    }

    pub fn pids(&self) -> Vec<u32> {
        let servers = self.deployment.servers().iter();
        servers.filter_map(Server::pid).collect()
    }

    /// Starts to count the connections that the servers accept. The closure gives the count.
    pub fn count_connections(&self) -> impl FnOnce() -> u64 {
        let connect = |server: &Server| server.connect().expect("cannot connect");
        let mut connections: Vec<_> = self.deployment.servers().iter().map(connect).collect();
        let accepted = |connection: &mut redis::Connection| -> u64 {
            let info = redis::cmd("INFO").arg("stats").query(connection);
            let info: redis::InfoDict = info.expect("INFO failed");
            info.get("total_connections_received").expect("no count")
        };
        let mut total = move || connections.iter_mut().map(accepted).sum::<u64>();
        let before = total();
        move || total() - before
    }

    /// Counts the commands that clients send from `audit` to `stop`. Only `MONITOR` tells those
    /// from the commands that scripts run. `None` if a busy machine let it begin too late.
    pub fn count_commands(&self, schedule: Schedule) -> Option<usize> {
        let primaries = self.deployment.primaries();
        thread::scope(|scope| {
            let watch = |server: &&Server| {
                let port = server.port();
                scope.spawn(move || monitor(port, schedule))
            };
            let counts: Vec<_> = primaries.iter().map(watch).collect();
            let counts = counts.into_iter().map(|count| count.join());
            counts.map(|count| count.expect("MONITOR failed")).sum()
        })
    }
}

/// The relay's threads inherit the timer slack, which by default would add a tenth to the delay.
fn delaying_relay(port: u16) -> Relay {
    let start = thread::spawn(move || {
        nix::sys::prctl::set_timerslack(1).expect("cannot set the timer slack");
        Relay::opaque(port)
    });
    let relay = start.join().expect("no relay");
    relay.delay(RELAY_DELAY);
    relay
}

/// The feed is read only afterwards, so that the harness takes no CPU from the contender.
fn monitor(port: u16, schedule: Schedule) -> Option<usize> {
    let mut feed = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).expect("cannot connect");
    feed.write_all(b"MONITOR\r\n").expect("cannot write");
    feed.peek(&mut [0]).expect("cannot read");
    if now() > schedule.audit {
        return None;
    }
    sleep_until(schedule.stop);
    feed.write_all(b"QUIT\r\n").expect("cannot write");

    let epoch = job::read(ClockId::CLOCK_REALTIME) - now();
    let window = epoch + schedule.audit..epoch + schedule.stop;
    let lines = BufReader::new(feed).lines();
    let times = lines.filter_map(|line| sent_by_client(&line.expect("cannot read")));
    Some(times.filter(|time| window.contains(time)).count())
}

/// The time in a line such as `+1700000000.123456 [0 127.0.0.1:5000] "PING"`.
fn sent_by_client(line: &str) -> Option<Nanos> {
    let mut words = line.strip_prefix('+')?.split(' ');
    let micros: u64 = words.next()?.replace('.', "").parse().ok()?;
    (words.nth(1)? != "lua]").then_some(micros * job::MICROSECOND)
}
