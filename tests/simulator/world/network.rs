//! Connections between clients and servers, and what keeps bytes from passing.
//!
//! As with TCP, bytes that meet a link which is cut are not lost, but wait until it is mended.

use std::collections::VecDeque;
use std::io::Read;
use std::mem;

use super::reply::CommandReply;
use super::{Health, Host, World, after};
use crate::runtime::{self, ProcessId, Waker};
use crate::setup::{CLIENT_HOSTS, NAME};

/// More than there are of any kind.
const HOSTS_OF_A_KIND: usize = 5;
const HOSTS: usize = 3 * HOSTS_OF_A_KIND;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ConnectionId(usize);

pub(crate) enum Dialed {
    Open(ConnectionId),
    Refused,
    Silent,
}

pub(super) struct Network {
    health: [Health; HOSTS],
    /// How many faults cut each link at present.
    cuts: [[u8; HOSTS]; HOSTS],
    /// For each client host, the server that the name in a plain URL leads to.
    names: [usize; CLIENT_HOSTS],
    /// For each process its host, and whether it is still alive.
    processes: Vec<(usize, bool)>,
    connections: Vec<Connection>,
    /// Those with bytes that wait for a link or a process.
    stalled: Vec<ConnectionId>,
}

struct Connection {
    process: ProcessId,
    server: Host,
    /// Whole requests that the server has yet to run.
    requests: VecDeque<Vec<Vec<u8>>>,
    /// Whether the server runs none of them, because it is in a `WAIT`.
    is_blocked: bool,
    replies_under_way: Vec<u8>,
    received: VecDeque<u8>,
    reader: Option<Waker>,
    is_closed_by_server: bool,
    /// Whether the client's end is closed, or knows that the server's is.
    has_ended: bool,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            health: [Health::Running; HOSTS],
            cuts: [[0; HOSTS]; HOSTS],
            names: [0; CLIENT_HOSTS],
            processes: Vec::new(),
            connections: Vec::new(),
            stalled: Vec::new(),
        }
    }
}

fn index(host: Host) -> usize {
    match host {
        Host::Server(id) => id,
        Host::Sentinel(id) => HOSTS_OF_A_KIND + id,
        Host::Client(id) => 2 * HOSTS_OF_A_KIND + id,
    }
}

/// Hosts and links.
impl World {
    pub(crate) fn health(&self, host: Host) -> Health {
        self.network.health[index(host)]
    }

    pub(crate) fn set_health(&mut self, host: Host, health: Health) {
        self.network.health[index(host)] = health;
        match (host, health) {
            (Host::Client(id), Health::Frozen) => self.processes_on(id).for_each(runtime::freeze),
            (Host::Client(id), _) => self.processes_on(id).for_each(runtime::thaw),
            (_, Health::Down) => self.hang_up(host),
            _ => {}
        }
        self.resume_stalled();
    }

    pub(crate) fn is_cut(&self, one: Host, other: Host) -> bool {
        self.network.cuts[index(one)][index(other)] > 0
    }

    /// Whether each would answer the other now.
    pub(crate) fn can_talk(&self, one: Host, other: Host) -> bool {
        self.health(one) == Health::Running
            && self.health(other) == Health::Running
            && !self.is_cut(one, other)
    }

    pub(crate) fn cut(&mut self, one: Host, other: Host) {
        self.network.cuts[index(one)][index(other)] += 1;
        self.network.cuts[index(other)][index(one)] += 1;
    }

    pub(crate) fn mend(&mut self, one: Host, other: Host) {
        let cuts = self.network.cuts[index(one)][index(other)].saturating_sub(1);
        self.network.cuts[index(one)][index(other)] = cuts;
        self.network.cuts[index(other)][index(one)] = cuts;
        self.resume_stalled();
    }

    /// Ends every cut between the two before its time.
    pub(crate) fn mend_all(&mut self, one: Host, other: Host) {
        while self.network.cuts[index(one)][index(other)] > 0 {
            self.mend(one, other);
        }
    }

    /// The server that the name leads to from a client host.
    pub(crate) fn named_server(&self, client: usize) -> usize {
        self.network.names[client]
    }

    pub(crate) fn move_name(&mut self, client: usize, server: usize) {
        self.network.names[client] = server;
    }

    pub(crate) fn start_process(&mut self, client: usize) -> ProcessId {
        // Each clock is within the 1% that the guarantees ask for.
        let process = runtime::new_process(0.991 + 0.018 * self.rng.f64());
        self.network.processes.push((client, true));
        if self.health(Host::Client(client)) == Health::Frozen {
            runtime::freeze(process);
        }
        process
    }

    /// The process exits or is killed: its threads run no more, and its kernel closes its sockets.
    pub(crate) fn end_process(&mut self, process: ProcessId) {
        self.network.processes[process.0].1 = false;
        runtime::freeze(process);
        for id in 0..self.network.connections.len() {
            if self.network.connections[id].process == process {
                self.close(ConnectionId(id));
            }
        }
    }

    fn processes_on(&self, client: usize) -> impl Iterator<Item = ProcessId> {
        let processes = self.network.processes.iter().enumerate();
        processes.filter(move |(_, it)| **it == (client, true)).map(|(id, _)| ProcessId(id))
    }

    fn host_of(&self, process: ProcessId) -> Host {
        Host::Client(self.network.processes[process.0].0)
    }
}

/// What a client's socket does.
impl World {
    pub(crate) fn look_up(&self, process: ProcessId, name: &str) -> Host {
        let id = |kind| name.strip_prefix(kind)?.parse().ok();
        match (id("server"), id("sentinel")) {
            (Some(id), _) => Host::Server(id),
            (_, Some(id)) => Host::Sentinel(id),
            _ if name == NAME => {
                Host::Server(self.named_server(self.network.processes[process.0].0))
            }
            _ => panic!("the library has made up the host name {name:?}"),
        }
    }

    pub(crate) fn dial(&mut self, process: ProcessId, server: Host) -> Dialed {
        if !self.network.processes[process.0].1 {
            return Dialed::Refused;
        }
        if self.is_cut(self.host_of(process), server) {
            return Dialed::Silent;
        }
        if self.health(server) == Health::Down {
            return Dialed::Refused;
        }
        self.network.connections.push(Connection {
            process,
            server,
            requests: VecDeque::new(),
            is_blocked: false,
            replies_under_way: Vec::new(),
            received: VecDeque::new(),
            reader: None,
            is_closed_by_server: false,
            has_ended: false,
        });
        Dialed::Open(ConnectionId(self.network.connections.len() - 1))
    }

    pub(crate) fn send(&mut self, id: ConnectionId, bytes: Vec<u8>) {
        if !self.connection(id).has_ended {
            after(self.latency(), move |world| {
                world.connection(id).requests.extend(parse_requests(&bytes));
                world.serve(id);
            });
        }
    }

    /// `None` if there is nothing to read yet. `reader` is then woken when there is.
    pub(crate) fn read(
        &mut self,
        id: ConnectionId,
        buffer: &mut [u8],
        reader: Waker,
    ) -> Option<usize> {
        let connection = self.connection(id);
        if connection.received.is_empty() && !connection.has_ended {
            connection.reader = Some(reader);
            return None;
        }
        connection.received.read(buffer).ok()
    }

    pub(crate) fn stop_reading(&mut self, id: ConnectionId) {
        self.connection(id).reader = None;
    }

    pub(crate) fn is_quiet(&mut self, id: ConnectionId) -> bool {
        self.connection(id).received.is_empty() && !self.connection(id).has_ended
    }

    /// What has reached the kernel of a frozen server is not taken back.
    pub(crate) fn discard_unsent(&mut self, id: ConnectionId) {
        if self.is_link_cut(id) {
            self.connection(id).requests.clear();
        }
    }

    pub(crate) fn close(&mut self, id: ConnectionId) {
        self.connection(id).end();
        if let Host::Server(server) = self.connection(id).server
            && !self.is_link_cut(id)
        {
            self.servers[server].channels.subscribed.retain(|(_, subscriber)| *subscriber != id);
        }
    }
}

/// What a server's end does.
impl World {
    /// Closes all the connections of `server`.
    pub(super) fn hang_up(&mut self, server: Host) {
        for id in (0..self.network.connections.len()).map(ConnectionId) {
            let connection = self.connection(id);
            if connection.server == server && !connection.is_closed_by_server {
                connection.is_closed_by_server = true;
                after(self.latency(), move |world| world.deliver(id));
            }
        }
        if let Host::Server(server) = server {
            self.servers[server].channels.subscribed.clear();
        }
    }

    pub(super) fn reply(&mut self, id: ConnectionId, reply: &CommandReply) {
        let latency = self.latency();
        let connection = self.connection(id);
        if connection.is_closed_by_server {
            return;
        }
        if connection.replies_under_way.is_empty() {
            after(latency, move |world| world.deliver(id));
        }
        reply.encode(&mut connection.replies_under_way);
    }

    /// Answers the request that has blocked the connection, and goes on with the next.
    pub(super) fn unblock(&mut self, id: ConnectionId, reply: &CommandReply) {
        self.reply(id, reply);
        self.connection(id).is_blocked = false;
        self.serve(id);
    }

    fn serve(&mut self, id: ConnectionId) {
        let (process, server) = (self.connection(id).process, self.connection(id).server);
        if self.is_link_cut(id) || self.health(server) == Health::Frozen {
            return self.network.stalled.push(id);
        }
        while !self.connection(id).is_blocked
            && !self.connection(id).is_closed_by_server
            && let Some(request) = self.connection(id).requests.pop_front()
        {
            let words: Vec<&[u8]> = request.iter().map(Vec::as_slice).collect();
            let reply = match server {
                Host::Server(server) => self.answer(server, &words, id, process),
                Host::Sentinel(sentinel) => Some(self.answer_as_sentinel(sentinel, &words)),
                Host::Client(_) => panic!("no name leads to a client"),
            };
            match reply {
                Some(reply) => self.reply(id, &reply),
                None => self.connection(id).is_blocked = true,
            }
        }
    }

    fn deliver(&mut self, id: ConnectionId) {
        if self.is_link_cut(id) {
            return self.network.stalled.push(id);
        }
        let connection = self.connection(id);
        connection.received.extend(connection.replies_under_way.drain(..));
        if connection.is_closed_by_server {
            connection.end();
        } else if !connection.received.is_empty() {
            connection.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    fn resume_stalled(&mut self) {
        for id in mem::take(&mut self.network.stalled) {
            self.serve(id);
            self.deliver(id);
        }
        self.network.stalled.sort_unstable_by_key(|id| id.0);
        self.network.stalled.dedup();
    }

    fn is_link_cut(&self, id: ConnectionId) -> bool {
        let connection = &self.network.connections[id.0];
        self.is_cut(self.host_of(connection.process), connection.server)
    }

    fn connection(&mut self, id: ConnectionId) -> &mut Connection {
        &mut self.network.connections[id.0]
    }
}

impl Connection {
    fn end(&mut self) {
        self.has_ended = true;
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

/// Reads arrays of bulk strings. The `redis` crate's parser would take most of a history's time.
fn parse_requests(mut bytes: &[u8]) -> Vec<Vec<Vec<u8>>> {
    fn length(bytes: &mut &[u8]) -> usize {
        let end = bytes.iter().position(|byte| *byte == b'\r').expect("a whole line");
        let number = str::from_utf8(&bytes[1..end]).ok().and_then(|text| text.parse().ok());
        *bytes = &bytes[end + 2..];
        number.expect("a length")
    }
    let mut requests = Vec::new();
    while !bytes.is_empty() {
        let words = (0..length(&mut bytes)).map(|_| {
            let length = length(&mut bytes);
            let word = bytes[..length].to_vec();
            bytes = &bytes[length + 2..];
            word
        });
        requests.push(words.collect());
    }
    requests
}
