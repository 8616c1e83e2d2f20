//! Counters that refuse a fence below the highest that they have seen. They live on a server of their
//! own, which no fault touches.

use kit::{Admin, Server};
use redis::Connection;

const READ: &str = "
    if tonumber(ARGV[1]) < tonumber(redis.call('HGET', KEYS[1], 'fence') or 0) then return false end
    redis.call('HSET', KEYS[1], 'fence', ARGV[1])
    return redis.call('HINCRBY', KEYS[1], 'value', 0)";

const WRITE: &str = "
    if redis.call('HGET', KEYS[1], 'fence') ~= ARGV[1] then return false end
    redis.call('HSET', KEYS[1], 'value', ARGV[2])
    return redis.call('HINCRBY', KEYS[1], 'writes', 1)";

pub(crate) struct Store(Connection);

impl Store {
    pub(crate) fn connect(url: &str) -> Self {
        let connection = redis::Client::open(url).and_then(|client| client.get_connection());
        Self(connection.expect("cannot reach the store"))
    }

    /// `None` if the fence is stale.
    pub(crate) fn read(&mut self, key: &str, fence: u64) -> Option<u64> {
        self.eval(READ, key, &[fence])
    }

    pub(crate) fn write(&mut self, key: &str, fence: u64, value: u64) {
        self.eval(WRITE, key, &[fence, value]);
    }

    fn eval(&mut self, script: &str, key: &str, args: &[u64]) -> Option<u64> {
        let mut command = redis::cmd("EVAL");
        command.arg(script).arg(1).arg(key).arg(args);
        command.query(&mut self.0).expect("the store failed")
    }
}

/// Each key with its value and the number of writes that it accepted.
pub(crate) fn counters(server: &Server) -> Vec<(String, u64, u64)> {
    let counter = |key: String| {
        let (value, writes): (u64, Option<u64>) = server.query(&["HMGET", &key, "value", "writes"]);
        (key, value, writes.unwrap_or(0))
    };
    server.keys().into_iter().map(counter).collect()
}
