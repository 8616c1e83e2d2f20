//! One Redis process: what it answers, and how it dies and comes back.

use std::cell::RefCell;
use std::fmt::Write;
use std::time::Duration;

use hashbrown::HashMap;

use super::channels::Channels;
use super::keyspace::Keyspace;
use super::replication::{BlockedWait, Replica};
use super::reply::{CommandReply, CommandResult};
use super::scripts::Scripts;
use super::{ConnectionId, Health, Host, LONG_AGO, World, commands, since};
use crate::history::{DataLoss, LossCause};
use crate::runtime::{self, ProcessId};
use crate::setup::{Deployment, Setup};

const STAMP: &[u8] = b"redis-synchronized:~stamp:";
const WRITE_COMMANDS: [&[u8]; 10] = [
    b"SET",
    b"DEL",
    b"PEXPIRE",
    b"PERSIST",
    b"HSET",
    b"HDEL",
    b"ZADD",
    b"ZREM",
    b"ZREMRANGEBYSCORE",
    b"ZPOPMIN",
];

/// Starting Lua and compiling take longer than a history, so all servers share one interpreter.
struct Lua {
    scripts: Scripts,
    /// Of each source that it has compiled.
    digests: HashMap<Vec<u8>, Vec<u8>>,
}

thread_local! {
    static LUA: RefCell<Lua> = RefCell::new(Lua { scripts: Scripts::new(), digests: HashMap::new() });
}

pub(super) struct Server {
    /// Rises with each restart.
    pub(super) run: u32,
    started: Duration,
    pub(super) loading_until: Duration,
    pub(super) data: Data,
    /// What its last snapshot has.
    snapshot: Data,
    pub(super) channels: Channels,
    /// The digests of the scripts that it has been sent.
    scripts: Vec<Vec<u8>>,
    /// `None` for a primary.
    pub(super) follows: Option<usize>,
    /// Whether it has had a primary's data in this run.
    pub(super) has_synced: bool,
    /// When it last was a replica that lacked a write, or would have.
    pub(super) last_out_of_step: Duration,
    pub(super) replicas: Vec<Replica>,
    pub(super) has_backlog: bool,
    pub(super) waits: Vec<BlockedWait>,
}

/// What replication copies, and what a snapshot keeps.
#[derive(Clone, Default)]
pub(super) struct Data {
    pub(super) keys: Keyspace,
    /// Counts the writes.
    pub(super) offset: u64,
    pub(super) has_stamp: bool,
    pub(super) replication_id: u64,
    /// The id that it went on from, and the offset then.
    pub(super) former_id: Option<(u64, u64)>,
}

/// What a server comes back with.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Restart {
    Empty,
    /// Its last one, which takes this long to load.
    Snapshot(Duration),
    AllItsData,
}

impl Server {
    pub(super) fn new(id: usize, setup: &Setup) -> Self {
        let is_replica = (1..=setup.replicas).contains(&id);
        let replication_id = if is_replica { 1 } else { id as u64 + 1 };
        let data = Data { offset: 1, replication_id, ..Data::default() };
        let replicas = if id == 0 { setup.replicas } else { 0 };
        Self {
            run: 0,
            started: LONG_AGO,
            loading_until: LONG_AGO,
            snapshot: data.clone(),
            data,
            channels: Channels::default(),
            scripts: Vec::new(),
            follows: is_replica.then_some(0),
            has_synced: is_replica,
            last_out_of_step: LONG_AGO,
            replicas: (1..=replicas).map(Replica::in_step).collect(),
            has_backlog: is_replica || replicas > 0,
            waits: Vec::new(),
        }
    }

    pub(super) fn is_loading(&self) -> bool {
        runtime::now() < self.loading_until
    }

    fn run_command(&mut self, words: &[&[u8]]) -> CommandResult {
        if WRITE_COMMANDS.contains(&words[0]) {
            if self.follows.is_some() {
                return Err("READONLY You can't write against a read only replica.".to_owned());
            }
            self.data.offset += 1;
            self.data.has_stamp |= words[1].starts_with(STAMP);
        }
        commands::run(&mut self.data.keys, &self.channels, words)
    }

    /// Returns the script's digest.
    fn load_script(&mut self, source: &[u8]) -> Vec<u8> {
        let digest = LUA.with_borrow_mut(|Lua { scripts, digests }| {
            let compile = || scripts.load(source).expect("the library's scripts compile");
            digests.entry_ref(source).or_insert_with(compile).clone()
        });
        if !self.scripts.contains(&digest) {
            self.scripts.push(digest.clone());
        }
        digest
    }
}

impl World {
    /// `None` if the request blocks its connection.
    pub(super) fn answer(
        &mut self,
        id: usize,
        words: &[&[u8]],
        connection: ConnectionId,
        process: ProcessId,
    ) -> Option<CommandReply> {
        let result = match *words {
            [b"INFO"] => Ok(self.info(id, None)),
            [b"INFO", section] => Ok(self.info(id, Some(section))),
            [b"HELLO", ..] => Ok(CommandReply::Ok),
            [b"SUBSCRIBE", channel] => {
                self.servers[id].channels.subscribed.push((channel.to_vec(), connection));
                let words = [b"subscribe", channel].map(|word| CommandReply::Bulk(word.to_vec()));
                Ok(CommandReply::Array(words.into()))
            }
            [b"CONFIG", b"GET", b"cluster-node-timeout"] => {
                let millis = CommandReply::text(self.setup.node_timeout.as_millis());
                Ok(CommandReply::Array(vec![CommandReply::text("cluster-node-timeout"), millis]))
            }
            _ if self.servers[id].is_loading() => {
                Err("LOADING Redis is loading the dataset in memory".to_owned())
            }
            [b"TIME"] => {
                self.servers[id].data.keys.advance_to(runtime::now());
                self.servers[id].run_command(words)
            }
            [b"PING"] => Ok(CommandReply::Ok),
            [b"WAIT", replicas, millis] => {
                self.wait(id, replicas, millis, connection).transpose()?
            }
            [b"CLUSTER", b"NODES"] => Ok(self.cluster_nodes(id)),
            [b"CLUSTER", b"SLOTS"] => Ok(self.cluster_slots(id)),
            _ => self.run_on_keys(id, words, process),
        };
        Some(result.unwrap_or_else(CommandReply::Error))
    }

    fn run_on_keys(&mut self, id: usize, words: &[&[u8]], process: ProcessId) -> CommandResult {
        let key = if words[0].starts_with(b"EVAL") { words[3] } else { words[1] };
        if self.setup.variant.is_denied_stamp() && key.starts_with(STAMP) {
            // The clients' memory stands in for it.
            self.servers.iter_mut().for_each(|server| server.data.has_stamp = true);
            return Err("NOPERM No permissions to access a key".to_owned());
        }
        if self.setup.deployment == Deployment::Cluster {
            self.check_slot(id, key)?;
        }
        let server = &mut self.servers[id];
        server.data.keys.advance_to(runtime::now());
        let offset = server.data.offset;
        let result = match *words {
            [b"EVAL", source, ref rest @ ..] => {
                let digest = server.load_script(source);
                self.run_script(id, &digest, rest)
            }
            [b"EVALSHA", digest, ref rest @ ..] => self.run_script(id, digest, rest),
            _ => server.run_command(words),
        };
        if let Err(error) = &result {
            assert!(!error.contains("unknown command"), "the model lacks a command: {error}");
        }
        let server = &mut self.servers[id];
        let (has_written, messages) = (server.data.offset > offset, server.channels.unsent.take());
        if has_written {
            self.history.record_write(process, id);
            self.replicate_soon(id);
        }
        for (subscriber, message) in messages {
            self.reply(subscriber, &message);
        }
        result
    }

    fn run_script(&mut self, id: usize, digest: &[u8], words: &[&[u8]]) -> CommandResult {
        if !self.servers[id].scripts.iter().any(|known| known == digest) {
            return Err("NOSCRIPT No matching script. Please use EVAL.".to_owned());
        }
        let run_command = |words: &[&[u8]]| match *words {
            [b"INFO", section] => Ok(self.info(id, Some(section))),
            _ => self.servers[id].run_command(words),
        };
        LUA.with_borrow(|lua| lua.scripts.run(digest, words, run_command))
    }

    /// The fields of Redis 7.0 that the library reads.
    fn info(&self, id: usize, section: Option<&[u8]>) -> CommandReply {
        let (server, mut text) = (&self.servers[id], String::new());
        if section.is_none_or(|section| section == b"server" || section == b"stats") {
            let is_cluster = self.setup.deployment == Deployment::Cluster;
            let now = runtime::now();
            let _ = write!(
                text,
                "redis_mode:{}\r\nrun_id:{}\r\nserver_time_usec:{}\r\nuptime_in_seconds:{}\r\n\
                 maxmemory_policy:noeviction\r\ntotal_net_repl_input_bytes:{}\r\n",
                if is_cluster { "cluster" } else { "standalone" },
                self.run_id(id),
                now.as_micros(),
                now.as_secs() - server.started.as_secs(),
                u8::from(server.has_synced),
            );
        }
        if section.is_none_or(|section| section == b"persistence") {
            let (loading, aof) = (server.is_loading(), self.setup.has_append_only_file);
            let _ =
                write!(text, "loading:{}\r\naof_enabled:{}\r\n", u8::from(loading), u8::from(aof));
        }
        if section.is_none_or(|section| section == b"replication") {
            self.write_replication_info(id, &mut text);
        }
        CommandReply::Bulk(text.into_bytes())
    }

    pub(super) fn run_id(&self, id: usize) -> String {
        format!("{id}r{}", self.servers[id].run)
    }

    pub(super) fn age(&self, id: usize) -> Duration {
        since(self.servers[id].started)
    }

    /// Whether it would run a request now.
    pub(crate) fn is_serving(&self, id: usize) -> bool {
        self.health(Host::Server(id)) == Health::Running
            && !self.servers[id].is_loading()
            && (self.cluster.is_empty() || self.is_cluster_up(id))
    }

    /// Has each server that is up save a snapshot.
    pub(crate) fn save(&mut self) {
        for id in 0..self.servers.len() {
            if self.health(Host::Server(id)) == Health::Running {
                self.servers[id].snapshot = self.servers[id].data.clone();
            }
        }
    }

    /// `FLUSHDB`.
    pub(crate) fn flush(&mut self, id: usize) {
        if self.is_serving(id) && self.follows(id).is_none() {
            self.history.note(format!("FLUSHDB on server{id}"));
            let data = &mut self.servers[id].data;
            (data.keys, data.has_stamp) = (Keyspace::default(), false);
            data.offset += 1;
            self.history.data_losses.push(DataLoss {
                at: runtime::now(),
                loaded: runtime::now(),
                server: id,
                cause: LossCause::Flush,
            });
            self.replicate_soon(id);
        }
    }

    /// Starts a server that is down. Sentinel and Cluster have kept its role in its files.
    pub(crate) fn restart(&mut self, id: usize, restart: Restart) {
        let (now, new_id) = (runtime::now(), self.rng.u64(100..));
        let server = &mut self.servers[id];
        (server.run, server.started, server.loading_until) = (server.run + 1, now, now);
        (server.has_synced, server.has_backlog) = (false, false);
        server.scripts.clear();
        server.replicas.clear();
        server.waits.clear();
        match restart {
            Restart::Empty => server.data = Data { replication_id: new_id, ..Data::default() },
            Restart::Snapshot(loading) => {
                (server.data, server.loading_until) = (server.snapshot.clone(), now + loading);
                // Redis 7 goes on from the history in its snapshot.
                if server.follows.is_none() {
                    server.data.start_history(new_id);
                }
            }
            // An append-only file has no replication id.
            Restart::AllItsData => {
                (server.data.replication_id, server.data.former_id) = (new_id, None);
            }
        }
        if !matches!(restart, Restart::AllItsData) {
            self.history.data_losses.push(DataLoss {
                at: now,
                loaded: self.servers[id].loading_until,
                server: id,
                cause: LossCause::Restart,
            });
        }
        self.set_health(Host::Server(id), Health::Running);
    }
}

impl Data {
    pub(super) fn start_history(&mut self, id: u64) {
        self.former_id = Some((self.replication_id, self.offset));
        self.replication_id = id;
    }
}
