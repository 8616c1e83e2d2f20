//! A TCP relay that stands for a bad network between a client and one server.

mod link;
mod ports;
mod resp;
mod trap;

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use link::Link;
use ports::PortMap;
use trap::Rule;
pub use trap::{Fault, Request, Trap};

/// Listens on loopback and passes each connection on to a server, with the faults set on it.
pub struct Relay {
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    Resp,
    Opaque,
    ClusterBus,
}

#[derive(Default)]
struct State {
    target: u16,
    links: Vec<Weak<Link>>,
    requests: Vec<Request>,
    rules: Vec<Rule>,
    delay: Duration,
    swallowing: bool,
    dropping_messages: bool,
    blocked: bool,
    unrecorded: bool,
    reply_ports: Arc<PortMap>,
    request_ports: Arc<PortMap>,
    closed: bool,
}

impl Relay {
    /// A relay to the server on `port`.
    pub fn to(port: u16) -> Self {
        Self::start(port, Framing::Resp)
    }

    /// A relay that neither reads nor records what it carries, so traps catch nothing. It suits
    /// TLS, and with [`delay`](Self::delay) it adds latency cheaply.
    pub fn opaque(port: u16) -> Self {
        Self::start(port, Framing::Opaque)
    }

    /// A relay to a cluster node's bus port. To a trap, a message's one word is its sender's id.
    pub(crate) fn cluster_bus(port: u16) -> Self {
        Self::start(port, Framing::ClusterBus)
    }

    fn start(target: u16, framing: Framing) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("cannot listen");
        let port = listener.local_addr().expect("bound above").port();
        let state = Arc::new(Mutex::new(State { target, ..State::default() }));
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.lock();
                if state.closed {
                    break;
                }
                let link = Link::open(client, framing, &state, Arc::clone(&shared));
                state.links.push(link.unwrap_or_default());
            }
        });
        Self { port, state }
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The URL that clients connect to.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Sends new connections to another server, as a changed DNS name would.
    pub fn retarget(&self, port: u16) {
        self.state.lock().target = port;
    }

    /// Where a reply names the first port of a pair, the client reads the second. So a client that
    /// learns addresses from the servers can be kept behind relays.
    pub fn translate(&self, pairs: &[(u16, u16)]) {
        let mut state = self.state.lock();
        state.reply_ports = Arc::new(PortMap::new(pairs.iter().copied()));
        state.request_ports = Arc::new(PortMap::new(pairs.iter().map(|&(from, to)| (to, from))));
    }

    /// Applies `fault` to the next request that `pick` accepts.
    pub fn once(&self, pick: impl FnMut(&Request) -> bool + Send + 'static, fault: Fault) -> Trap {
        self.set(Box::new(pick), 1, fault)
    }

    /// Applies `fault` to every request that `pick` accepts, until the trap is lifted.
    pub fn always(
        &self,
        pick: impl FnMut(&Request) -> bool + Send + 'static,
        fault: Fault,
    ) -> Trap {
        self.set(Box::new(pick), usize::MAX, fault)
    }

    /// Applies `fault` to the `n`th request from now, counted from 1 over all connections.
    pub fn nth(&self, n: usize, fault: Fault) -> Trap {
        let mut seen = 0;
        let pick = move |_: &Request| {
            seen += 1;
            seen == n
        };
        self.once(pick, fault)
    }

    fn set(
        &self,
        pick: Box<dyn FnMut(&Request) -> bool + Send>,
        limit: usize,
        fault: Fault,
    ) -> Trap {
        let trap = Trap::default();
        self.state.lock().rules.push(Rule { pick, limit, fault, trap: trap.clone() });
        trap
    }

    /// Adds `delay` to every round trip. Replies in flight wait side by side, not in turn.
    pub fn delay(&self, delay: Duration) {
        self.state.lock().delay = delay;
    }

    /// Loses all traffic and closes nothing. A connection that has lost bytes stays silent for good.
    pub fn swallow(&self) {
        self.state.lock().swallowing = true;
    }

    /// As [`swallow`](Self::swallow), but [`heal`](Self::heal) does not end it, so other faults can
    /// come and go meanwhile.
    pub fn block(&self) {
        self.state.lock().blocked = true;
    }

    /// Undoes [`block`](Self::block).
    pub fn unblock(&self) {
        self.state.lock().blocked = false;
    }

    /// Loses published messages, and nothing else.
    pub fn drop_messages(&self) {
        self.state.lock().dropping_messages = true;
    }

    /// Undoes [`drop_messages`](Self::drop_messages).
    pub fn pass_messages(&self) {
        self.state.lock().dropping_messages = false;
    }

    /// Ends every fault but a [`block`](Self::block), and lifts every trap.
    pub fn heal(&self) {
        let mut state = self.state.lock();
        state.rules.drain(..).for_each(|rule| rule.trap.lift());
        state.delay = Duration::ZERO;
        state.swallowing = false;
        state.dropping_messages = false;
    }

    /// Closes every connection.
    pub fn cut_all(&self) {
        self.links().iter().for_each(|link| link.cut());
    }

    /// Closes the connections that have subscribed, and returns how many there were.
    pub fn cut_subscribers(&self) -> usize {
        let mut links = self.links();
        links.retain(|link| link.is_subscriber());
        links.iter().for_each(|link| link.cut());
        links.len()
    }

    /// The requests seen so far, those that met a fault included.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().requests.clone()
    }

    /// As [`requests`](Self::requests), and starts the record afresh.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().requests)
    }

    /// Keeps no record of further requests, which would fill the memory in a long run.
    pub fn stop_recording(&self) {
        self.state.lock().unrecorded = true;
    }

    /// How many connections it has ever accepted.
    pub fn connections(&self) -> usize {
        self.state.lock().links.len()
    }

    /// How many connections are open now.
    pub fn open_connections(&self) -> usize {
        self.links().len()
    }

    fn links(&self) -> Vec<Arc<Link>> {
        let state = self.state.lock();
        state.links.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.lock().closed = true;
        self.cut_all();
        self.heal();
        // Wakes the accepting thread, which then sees `closed`.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}
