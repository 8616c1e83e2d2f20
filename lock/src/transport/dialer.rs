//! Opens connections to one server, and learns from each whether the server is fit to grant locks.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{InfoDict, Value, cmd};

use super::connection::Connection;
use super::request::{Failure, decode, unavailable};
use super::tls::Tls;
use crate::clock::BootInstant;
use crate::config::{Address, Config, Login, invalid};
use crate::error::{Error, ErrorKind};

/// What the latest connection told of the server.
#[derive(Clone, Default)]
pub(crate) struct ServerInfo {
    /// `standalone`, `cluster` or `sentinel`.
    pub(crate) mode: String,
    /// Changes when the server restarts. Empty where `INFO` is denied.
    pub(crate) run_id: String,
    /// Why keys may vanish, with the remedy.
    pub(crate) eviction: Option<String>,
    /// The server has been up since then at least. It changes only when the server does.
    pub(crate) up_since: Option<BootInstant>,
    restarted: bool,
    last_connection_id: u64,
}

pub(crate) struct Dialer {
    pub(crate) address: Address,
    pub(super) config: Arc<Config>,
    login: Login,
    tls: Option<Tls>,
    pub(crate) server_info: Mutex<ServerInfo>,
    /// Rises with each timeout, and falls with each answer.
    recent_timeouts: AtomicU32,
}

impl Dialer {
    pub(super) fn new(
        address: Address,
        config: Arc<Config>,
        login: Login,
        tls: Option<Tls>,
    ) -> Self {
        Self {
            address,
            config,
            login,
            tls,
            server_info: Mutex::default(),
            recent_timeouts: AtomicU32::new(0),
        }
    }

    /// Waits until it is time for the pool's next dial, and gives its deadline. Each timeout costs
    /// a new TLS handshake, which makes more timeouts: a fleet must back off to let a server recover.
    pub(super) fn backoff_before_connect(&self) -> BootInstant {
        let timeout = self.config.timeout;
        let pause = timeout * ((1 << self.recent_timeouts.load(Relaxed)) - 1) / 4;
        std::thread::sleep(pause.mul_f32(fastrand::f32()));
        BootInstant::after(timeout + pause)
    }

    pub(super) fn count_timeouts(&self, change: i32) {
        if self.tls.is_some() {
            self.recent_timeouts.update(Relaxed, Relaxed, |recent_timeouts| {
                recent_timeouts.saturating_add_signed(change).min(4)
            });
        }
    }

    pub(crate) fn dial(&self, deadline: BootInstant) -> Result<Connection, Error> {
        let earlier_id = self.server_info.lock().last_connection_id;
        let mut connection = Connection::open(&self.address, self.tls.as_ref(), deadline)?;
        let Login { user, password, db } = &self.login;
        let mut setup = Vec::new();
        if user.is_some() || password.is_some() {
            connection.push(cmd("AUTH").arg(user).arg(password.as_deref().unwrap_or_default()));
            setup.push("the user and password");
        }
        if *db != 0 {
            connection.push(cmd("SELECT").arg(db));
            setup.push("the database number");
        }
        connection.push(cmd("INFO").arg("server"));
        connection.push(cmd("INFO").arg("memory"));
        // A server that turns a connection away says why once, and hangs up.
        let mut next = || self.reply(&mut connection, deadline);
        for step in setup {
            next()?.map_err(|error| match error.kind() {
                ErrorKind::Server => invalid(format!("{error}; check {step} in the URL")),
                _ => error,
            })?;
        }
        match next()? {
            Ok(server) => self.note_info(&decode(server)?, &decode(next()??)?),
            Err(error) if error.kind() != ErrorKind::Config => return Err(error),
            Err(error) => {
                let _denied_too = next().map_err(|_| error.clone())?;
                self.greet_without_info(&mut connection, earlier_id, deadline)
                    .map_err(|_| error)?;
            }
        }
        Ok(connection)
    }

    /// The outer error is the connection's, the inner one the server's.
    fn reply(
        &self,
        connection: &mut Connection,
        deadline: BootInstant,
    ) -> Result<Result<Value, Error>, Error> {
        let replies = connection.exchange(1, deadline);
        match replies.map_err(|cause| self.broken(&cause))?.remove(0) {
            Value::ServerError(reply) => Ok(Err(Failure::from_reply(&reply, &self.address).error)),
            value => Ok(Ok(value)),
        }
    }

    pub(super) fn broken(&self, cause: &io::Error) -> Error {
        let address = &self.address;

        match cause.kind() {
            // Only rustls reports this.
            io::ErrorKind::InvalidData => invalid(format!(
                "TLS with Redis at {address} failed: {cause}; check tls_ca, tls_cert and tls_key"
            )),
            _ if self.server_info.lock().up_since.is_none() => unavailable(format!(
                "no answer from Redis at {address}: {cause}; \
                 if it is up, check the port and whether it uses TLS (rediss://)"
            )),
            _ => unavailable(format!("no answer from Redis at {address}: {cause}")),
        }
    }

    pub(super) fn timed_out(&self) -> Error {
        self.broken(&io::ErrorKind::TimedOut.into())
    }

    fn note_info(&self, server: &InfoDict, memory: &InfoDict) {
        let run_id: String = server.get("run_id").unwrap_or_default();
        let policy: String = memory.get("maxmemory_policy").unwrap_or_default();
        // Whole seconds, and up to one too many.
        let uptime = server.get::<u64>("uptime_in_seconds").unwrap_or(0).saturating_sub(1);
        let up_since =
            BootInstant(BootInstant::now().0.saturating_sub(uptime.saturating_mul(1_000_000_000)));

        let mut server_info = self.server_info.lock();
        if server_info.up_since.is_none() || server_info.run_id != run_id {
            server_info.restarted = server_info.up_since.is_some();
            server_info.up_since = Some(up_since);
        }
        server_info.run_id = run_id;
        server_info.mode =
            server.get("redis_mode").or(server.get("server_mode")).unwrap_or_default();
        let evicts = memory.get::<u64>("maxmemory").unwrap_or(0) > 0 && policy != "noeviction";
        server_info.eviction = evicts.then(|| {
            format!("may evict a held lock (maxmemory-policy is {policy}); set that to noeviction")
        });
    }

    /// `HELLO` is never denied. Its connection ids only rise while a server runs.
    fn greet_without_info(
        &self,
        connection: &mut Connection,
        earlier_id: u64,
        deadline: BootInstant,
    ) -> Result<(), Error> {
        connection.push(cmd("HELLO").arg(2));
        let hello: HashMap<String, Value> = decode(self.reply(connection, deadline)??)?;
        let field = |name| hello.get(name).cloned().unwrap_or(Value::Nil);
        let (id, mode) = (decode(field("id"))?, decode(field("mode"))?);

        let mut server_info = self.server_info.lock();
        if server_info.up_since.is_none() || id <= earlier_id {
            server_info.restarted = server_info.up_since.is_some();
            server_info.up_since = Some(BootInstant::now());
        }
        server_info.last_connection_id = id;
        server_info.mode = mode;
        server_info.eviction = Some(
            "denies INFO, so nothing shows that it never evicts a held lock; \
             add +info to this ACL user"
                .to_owned(),
        );
        Ok(())
    }

    pub(super) fn check_eviction(&self) -> Result<(), Error> {
        match &self.server_info.lock().eviction {
            Some(problem) if !self.config.allow_eviction => Err(invalid(format!(
                "Redis at {} {problem}, or accept the risk with allow_eviction=true",
                self.address
            ))),
            _ => Ok(()),
        }
    }

    /// A restart may have wiped leases whose holders still count on them.
    pub(super) fn check_grace(&self, ttl: Duration) -> Result<(), Error> {
        let server_info = self.server_info.lock();
        let grace = self.config.restart_grace.or(server_info.restarted.then_some(ttl));
        match server_info
            .up_since
            .zip(grace)
            .map(|(up_since, grace)| (up_since + grace).remaining())
        {
            None | Some(Duration::ZERO) => Ok(()),
            Some(left) => Err(unavailable(format!(
                "Redis at {} has just started, and earlier leases may still run; \
                 locks resume in {left:.1?} (see restart_grace)",
                self.address
            ))),
        }
    }
}
