//! How replicas attach, sync and acknowledge, and how servers change their roles.

use std::fmt::Write;
use std::mem;
use std::time::Duration;

use super::arguments::number;
use super::reply::{CommandReply, CommandResult};
use super::{ConnectionId, Health, Host, World, after, since};
use crate::history::{Promoter, Promotion};
use crate::runtime;

/// The stock `repl-timeout`, after which a primary drops a replica that is silent.
const REPLICATION_TIMEOUT: Duration = Duration::from_secs(60);

/// A replica, as its primary knows it.
pub(super) struct Replica {
    pub(super) server: usize,
    /// The replica's run when it attached.
    run: u32,
    /// When its full sync ends. `None` once it is online.
    syncing_until: Option<Duration>,
    acknowledged: u64,
    last_heard: Duration,
}

pub(super) struct BlockedWait {
    connection: ConnectionId,
    replicas: usize,
    offset: u64,
    until: Duration,
}

impl Replica {
    pub(super) fn in_step(server: usize) -> Self {
        Self { server, run: 0, syncing_until: None, acknowledged: 1, last_heard: runtime::now() }
    }
}

impl World {
    pub(crate) fn follows(&self, id: usize) -> Option<usize> {
        self.servers[id].follows
    }

    /// Whether a write on its primary would reach the replica `id` at once.
    pub(crate) fn is_in_step(&self, id: usize) -> bool {
        self.follows(id).is_some_and(|primary| {
            let mut replicas = self.servers[primary].replicas.iter();
            replicas.any(|it| {
                it.server == id && it.syncing_until.is_none() && self.is_linked(primary, it)
            })
        })
    }

    fn is_linked(&self, primary: usize, replica: &Replica) -> bool {
        self.is_attached(primary, replica)
            && self.can_talk(Host::Server(primary), Host::Server(replica.server))
    }

    /// Whether the replica's end of the connection is still open.
    fn is_attached(&self, primary: usize, replica: &Replica) -> bool {
        let server = &self.servers[replica.server];
        server.follows == Some(primary)
            && server.run == replica.run
            && self.health(Host::Server(replica.server)) != Health::Down
    }

    pub(super) fn tick_replication(&mut self) {
        for id in 0..self.servers.len() {
            match self.follows(id) {
                Some(primary) => self.attach(id, primary),
                None => self.replicate(id),
            }
        }
    }

    fn attach(&mut self, id: usize, primary: usize) {
        let is_behind = self.servers[id].data.offset < self.servers[primary].data.offset;
        if !self.is_in_step(id)
            && (is_behind || self.health(Host::Server(primary)) == Health::Running)
        {
            self.servers[id].last_out_of_step = runtime::now();
        }
        let (ours, theirs) = (&self.servers[id], &self.servers[primary]);
        if theirs.replicas.iter().any(|it| it.server == id && self.is_attached(primary, it))
            || theirs.follows.is_some()
            || ours.is_loading()
            || theirs.is_loading()
            || !self.can_talk(Host::Server(id), Host::Server(primary))
        {
            return;
        }
        let can_go_on = ours.data.replication_id == theirs.data.replication_id
            || theirs.data.former_id.is_some_and(|(former_id, offset)| {
                former_id == ours.data.replication_id && ours.data.offset <= offset
            });
        let run = ours.run;
        // Redis 7 waits for 5 s before a full sync, unless `repl-diskless-sync-delay` says otherwise.
        let syncing_until = (!can_go_on).then(|| runtime::now() + self.random_time(0.2, 7.0));
        let last_heard = runtime::now();
        let primary = &mut self.servers[primary];
        primary.replicas.retain(|it| it.server != id);
        primary.replicas.push(Replica {
            server: id,
            run,
            syncing_until,
            acknowledged: 0,
            last_heard,
        });
        primary.has_backlog = true;
    }

    /// Has `primary` give up on `replica`, as it does when that has been silent for a minute.
    pub(crate) fn drop_replica(&mut self, primary: usize, replica: usize) {
        self.history.note(format!("server{primary} no longer lists server{replica}"));
        self.servers[primary].replicas.retain(|it| it.server != replica);
    }

    pub(super) fn replicate_soon(&mut self, primary: usize) {
        if !self.servers[primary].replicas.is_empty() {
            after(self.latency() * 2, move |world| world.replicate(primary));
        }
    }

    /// Brings the replicas that `primary` can reach up to date, and ends the waits that are over.
    pub(super) fn replicate(&mut self, primary: usize) {
        if self.health(Host::Server(primary)) != Health::Running {
            return;
        }
        let mut replicas = mem::take(&mut self.servers[primary].replicas);
        replicas.retain(|replica| {
            let is_cut = self.is_cut(Host::Server(primary), Host::Server(replica.server));
            (is_cut || self.is_attached(primary, replica))
                && since(replica.last_heard) < REPLICATION_TIMEOUT
        });
        for replica in &mut replicas {
            if !self.is_linked(primary, replica) {
                continue;
            }
            replica.last_heard = runtime::now();
            replica.syncing_until.take_if(|end| *end <= runtime::now());
            let offset = self.servers[primary].data.offset;
            if replica.syncing_until.is_none() && (replica.acknowledged < offset || offset == 0) {
                let data = self.servers[primary].data.clone();
                let server = &mut self.servers[replica.server];
                (server.data, server.has_synced, server.has_backlog) = (data, true, true);
                replica.acknowledged = offset;
            }
        }
        self.servers[primary].replicas = replicas;

        for wait in mem::take(&mut self.servers[primary].waits) {
            let count = self.acknowledgements(primary, wait.offset);
            if count >= wait.replicas || wait.until <= runtime::now() {
                self.unblock(wait.connection, &CommandReply::count(count));
            } else {
                self.servers[primary].waits.push(wait);
            }
        }
    }

    fn acknowledgements(&self, primary: usize, offset: u64) -> usize {
        let replicas = self.servers[primary].replicas.iter();
        replicas.filter(|it| it.syncing_until.is_none() && it.acknowledged >= offset).count()
    }

    /// `WAIT`. `None` if it blocks.
    pub(super) fn wait(
        &mut self,
        id: usize,
        replicas: &[u8],
        millis: &[u8],
        connection: ConnectionId,
    ) -> CommandResult<Option<CommandReply>> {
        if self.follows(id).is_some() {
            return Err("ERR WAIT cannot be used with replica instances.".to_owned());
        }
        let (replicas, offset) = (number(replicas)?, self.servers[id].data.offset);
        let count = self.acknowledgements(id, offset);
        if count >= replicas {
            return Ok(Some(CommandReply::count(count)));
        }
        let until = runtime::now() + Duration::from_millis(number(millis)?);
        self.servers[id].waits.push(BlockedWait { connection, replicas, offset, until });
        Ok(None)
    }

    pub(super) fn write_replication_info(&self, id: usize, text: &mut String) {
        let server = &self.servers[id];
        let role = if server.follows.is_some() { "slave" } else { "master" };
        let _ = write!(text, "role:{role}\r\nconnected_slaves:{}\r\n", server.replicas.len());
        for (index, replica) in server.replicas.iter().enumerate() {
            let _ = write!(
                text,
                "slave{index}:ip=server{},port=6379,state={},offset={},lag={}\r\n",
                replica.server,
                if replica.syncing_until.is_some() { "wait_bgsave" } else { "online" },
                replica.acknowledged,
                since(replica.last_heard).as_secs(),
            );
        }
        let _ = write!(
            text,
            "master_replid:{}\r\nmaster_replid2:{}\r\nmaster_repl_offset:{}\r\nrepl_backlog_active:{}\r\n",
            server.data.replication_id,
            server.data.former_id.map_or(0, |(id, _)| id),
            if server.has_backlog { server.data.offset } else { 0 },
            u8::from(server.has_backlog),
        );
    }

    /// `REPLICAOF NO ONE`.
    pub(crate) fn promote(&mut self, id: usize, by: Promoter) {
        let Some(from) = self.servers[id].follows.take() else {
            return;
        };
        let new_id = self.rng.u64(100..);
        self.servers[id].data.start_history(new_id);
        let (at, last_out_of_step) = (runtime::now(), self.servers[id].last_out_of_step);
        let had_stamp = self.servers[id].data.has_stamp;
        self.history.record_promotion(Promotion {
            at,
            from,
            to: id,
            by,
            last_out_of_step,
            had_stamp,
        });
    }

    /// `REPLICAOF`.
    pub(crate) fn follow(&mut self, id: usize, primary: usize) {
        if id == primary || self.follows(id) == Some(primary) {
            return;
        }
        if self.servers[id].follows.replace(primary).is_none() {
            self.history.demotions.push((runtime::now(), id));
        }
        self.history.note(format!("server{id} follows server{primary}"));
        self.servers[id].replicas.clear();
        for wait in mem::take(&mut self.servers[id].waits) {
            let text = "UNBLOCKED force unblock from blocking operation, instance state changed";
            self.unblock(wait.connection, &CommandReply::Error(text.to_owned()));
        }
    }
}
