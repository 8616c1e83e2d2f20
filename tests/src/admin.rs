//! Raw commands and signals for a server.

use std::fs::{self, OpenOptions};
use std::io::{Read, Write};
use std::net::TcpStream;

use redis::{
    Connection, FromRedisValue, IntoConnectionInfo, RedisConnectionInfo, RedisResult, Value,
};
use rustix::process::Signal;

use crate::{Server, WAIT_LIMIT, process};

/// What an operator can do to a [`Server`]. Each command has a new connection, as the default user.
///
/// The end of any child process can interrupt a read that has a timeout, and `redis` cannot go on after that.
pub trait Admin {
    /// A plain connection, with no timeout.
    fn connect(&self) -> RedisResult<Connection>;

    /// Freezes the process with its sockets open.
    fn pause(&self);

    /// Undoes [`pause`](Self::pause).
    fn resume(&self);

    /// Adds `lines` to `redis.conf` and restarts.
    fn reconfigure(&self, lines: &str);

    /// Kills it and starts it without its snapshot, so that as a replica it needs a full sync.
    fn restart_empty(&self);

    /// Runs a command that may fail.
    fn try_query<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T>;

    /// Runs a command and returns its answer.
    #[track_caller]
    fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        match self.try_query(words) {
            Ok(answer) => answer,
            Err(error) => panic!("{words:?} failed: {error}"),
        }
    }

    /// Runs a command for its effect.
    #[track_caller]
    fn run(&self, words: &[&str]) {
        self.query::<Value>(words);
    }

    /// One field of `INFO`.
    fn info(&self, field: &str) -> Option<String> {
        self.try_query::<redis::InfoDict>(&["INFO"]).ok()?.get(field)
    }

    /// How often it has run `command`, also from scripts.
    fn calls(&self, command: &str) -> u32 {
        let stats: redis::InfoDict = self.query(&["INFO", "commandstats"]);
        let line: Option<String> = stats.get(&format!("cmdstat_{command}"));
        let count = |line: String| line.split(['=', ',']).nth(1)?.parse().ok();
        line.map_or(0, |line| count(line).expect("the line starts with calls=N"))
    }

    /// Whether it answers, and as a primary.
    fn is_primary(&self) -> bool {
        self.info("role").as_deref() == Some("master")
    }

    /// The names of the stamps.
    fn stamps(&self) -> Vec<String> {
        self.query(&["KEYS", "*redis-synchronized:~stamp:*"])
    }

    /// Every key but the stamps, the notes of a failover and the descriptions of long holds and waits, sorted.
    fn keys(&self) -> Vec<String> {
        let (mut keys, stamps): (Vec<String>, _) = (self.query(&["KEYS", "*"]), self.stamps());
        let left_out = ["redis-synchronized:~epoch:", ":~inside:", ":~behind:"];
        keys.retain(|key| !stamps.contains(key) && !left_out.iter().any(|part| key.contains(part)));
        keys.sort();
        keys
    }

    /// Deletes a lock as a loss of data would: its key, and its record if it has one.
    fn delete_lock(&self, key: &str) {
        let mut names = self.keys();
        names.retain(|name| name.starts_with(&format!("{key}:~record:")));
        self.run(&Vec::from_iter(["DEL", key].into_iter().chain(names.iter().map(String::as_str))));
    }

    /// Milliseconds until `key` expires: -1 for never, -2 if there is no such key.
    fn pttl(&self, key: &str) -> i64 {
        self.query(&["PTTL", key])
    }
}

impl Admin for Server {
    fn connect(&self) -> RedisResult<Connection> {
        // With no handshake, it does not wait for a server that is frozen.
        let info = self.url().into_connection_info()?;
        let settings = RedisConnectionInfo::default().set_skip_set_lib_name();
        redis::Client::open(info.set_redis_settings(settings))?.get_connection()
    }

    fn try_query<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port()))?;
        stream.write_all(&redis::Cmd::new().arg(words).get_packed_command())?;
        let mut first = [0];
        stream.set_read_timeout(Some(WAIT_LIMIT))?;
        stream.read_exact(&mut first)?;
        stream.set_read_timeout(None)?;
        let reply = redis::Parser::new().parse_value(first.chain(stream))?;
        Ok(redis::from_redis_value(reply.extract_error()?)?)
    }

    fn pause(&self) {
        process::pause(self.pid().expect("the server is stopped"));
    }

    fn resume(&self) {
        process::signal(self.pid().expect("the server is stopped"), Signal::CONT);
    }

    fn reconfigure(&self, lines: &str) {
        self.stop();
        OpenOptions::new()
            .append(true)
            .open(self.dir().join("redis.conf"))
            .and_then(|mut file| writeln!(file, "{lines}"))
            .expect("cannot add to redis.conf");
        self.restart();
    }

    fn restart_empty(&self) {
        self.stop();
        // Whether a sync has left a snapshot depends on the version and the settings.
        let _absent = fs::remove_file(self.dir().join("dump.rdb"));
        self.restart();
    }
}
