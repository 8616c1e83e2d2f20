//! Opens connections to one address: connects, logs in, and asks the server about itself.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use redis::{Value, cmd};

use super::connection::Connection;
use super::latency::DialTime;
use super::outcome::Failure;
use super::request::decode;
use super::server_info::{Distance, Origin, Run, ServerInfo};
use super::tls::Tls;
use crate::config::{Address, Config, Role};
use crate::error::{Error, ErrorKind};
use crate::sys::clock::BootInstant;

/// The source of every connection to one address, and of what is known of the server there.
pub(super) struct Dialer {
    address: Address,
    role: Role,
    config: Arc<Config>,
    tls: Option<Tls>,
    server_info: Mutex<ServerInfo>,
    dial_time: Arc<DialTime>,
}

impl Dialer {
    pub(super) fn new(
        address: Address,
        role: Role,
        config: Arc<Config>,
        tls: Option<Tls>,
        dial_time: Arc<DialTime>,
    ) -> Self {
        Self { address, role, config, tls, server_info: Mutex::default(), dial_time }
    }

    pub(super) fn address(&self) -> &Address {
        &self.address
    }

    pub(super) fn config(&self) -> &Config {
        &self.config
    }

    /// What the newest connection learnt. A restart closes every connection, and a new one updates
    /// this. So whoever has a working connection finds its server described here.
    pub(super) fn server_info(&self) -> MutexGuard<'_, ServerInfo> {
        self.server_info.lock()
    }

    /// Opens a connection, and says which run of the server it leads to. The login and the question
    /// go in one write.
    pub(super) fn dial(&self, deadline: BootInstant) -> Result<(Connection, Run), Error> {
        let earlier_id = self.server_info().last_connection_id();
        let start = BootInstant::now();
        let mut connection = Connection::open(&self.address, self.tls.as_ref(), deadline)?;
        let opened = BootInstant::now();
        self.dial_time.record(opened - start);
        let login_steps = self.push_login(&mut connection);
        connection.push(&cmd("INFO"));

        // A server that turns a connection away says why once, and hangs up. So each reply is
        // looked at before the next is read.
        for setting in login_steps {
            self.read_reply(&mut connection, deadline)?.map_err(|error| match error.kind() {
                ErrorKind::Server => Error::config(format!("{error}; check {setting} in the URL")),
                _ => error,
            })?;
        }
        let distance =
            if connection.socket().is_local() { Distance::Local } else { Distance::Remote };
        let run = match self.read_reply(&mut connection, deadline)? {
            Ok(info) => {
                let (info, mut server) = (decode(info)?, self.server_info());
                server.record_info(&info, distance, BootInstant::now());
                server.run()
            }
            Err(denied) if denied.kind() == ErrorKind::Config => {
                let (id, mode) = self.ask_hello(&mut connection, deadline).map_err(|_| denied)?;
                let mut server = self.server_info();
                server.record_hello(id, earlier_id, &mode, distance, BootInstant::now());
                server.run()
            }
            Err(error) => return Err(error),
        };
        self.dial_time.record(opened.elapsed());
        Ok((connection, run))
    }

    /// Returns, for each command that it pushed, the setting to blame if that fails.
    fn push_login(&self, connection: &mut Connection) -> Vec<&'static str> {
        let login = self.config.login(self.role);
        let mut steps = Vec::new();
        if let Some((user, password)) = login.credentials() {
            connection.push(cmd("AUTH").arg(user).arg(password));
            steps.push("the user and password");
        }
        if login.db() != 0 {
            connection.push(cmd("SELECT").arg(login.db()));
            steps.push("the database number");
        }
        steps
    }

    /// The connection's id and the server's mode, for a user who may not run `INFO`. No ACL denies `HELLO`.
    fn ask_hello(
        &self,
        connection: &mut Connection,
        deadline: BootInstant,
    ) -> Result<(u64, String), Error> {
        connection.push(cmd("HELLO").arg(2));
        let hello: HashMap<String, Value> = decode(self.read_reply(connection, deadline)??)?;
        let field = |name| hello.get(name).cloned().unwrap_or(Value::Nil);
        Ok((decode(field("id"))?, decode(field("mode"))?))
    }

    /// The outer error is the connection's, and the inner one is the server's.
    fn read_reply(
        &self,
        connection: &mut Connection,
        deadline: BootInstant,
    ) -> Result<Result<Value, Error>, Error> {
        let mut replies =
            connection.exchange(1, deadline).map_err(|cause| self.io_error(&cause))?;
        Ok(match replies.remove(0) {
            Value::ServerError(reply) => Err(Failure::from_reply(&reply, &self.address).into()),
            value => Ok(value),
        })
    }

    /// The error for a connection of this dialer's that broke.
    pub(super) fn io_error(&self, cause: &io::Error) -> Error {
        let address = &self.address;
        match cause.kind() {
            // Only rustls reports this kind.
            io::ErrorKind::InvalidData => Error::config(format!(
                "TLS with Redis at {address} failed: {cause}; check tls_ca, tls_cert and tls_key"
            )),
            _ if matches!(self.server_info().origin(), Origin::Unknown) => {
                Error::unavailable(format!(
                    "no answer from Redis at {address}: {cause}; \
                     if it is up, check the port and whether it uses TLS (rediss://)"
                ))
            }
            _ => Error::unavailable(format!("no answer from Redis at {address}: {cause}")),
        }
    }

    pub(super) fn timeout_error(&self) -> Error {
        self.io_error(&io::ErrorKind::TimedOut.into())
    }
}
