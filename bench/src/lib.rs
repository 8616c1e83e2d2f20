//! The usual recipe for a Redis lock, written well. It is a library so that the benchmark and the
//! small program `once-recipe` share it.

use std::thread;
use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{Client, Connection, IntoConnectionInfo, RedisResult, Script};

/// The lease of every contender, and our default.
pub const TTL: Duration = Duration::from_secs(10);

const FIRST_BACKOFF: Duration = Duration::from_millis(1);
const LAST_BACKOFF: Duration = Duration::from_millis(100);
const RELEASE: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";

/// A client of the `redis` crate at its fastest: `TCP_NODELAY`, and no greeting.
pub fn tuned_client(url: &str) -> RedisResult<Client> {
    let info = url.into_connection_info()?;
    let silent = info.redis_settings().clone().set_skip_set_lib_name();
    let nodelay = TcpSettings::default().set_nodelay(true);
    Client::open(info.set_redis_settings(silent).set_tcp_settings(nodelay))
}

/// One thread's connection: `SET NX PX` with jittered backoff, and a release in Lua.
pub struct Recipe {
    connection: Connection,
    release: Script,
}

impl Recipe {
    /// Opens the connection.
    pub fn connect(url: &str) -> RedisResult<Self> {
        Ok(Self { connection: tuned_client(url)?.get_connection()?, release: Script::new(RELEASE) })
    }

    /// Runs `body` with `key` locked.
    pub fn run<T>(&mut self, key: &str, body: impl FnOnce() -> T) -> RedisResult<T> {
        let token = fastrand::u128(..).to_le_bytes();
        let mut set = redis::cmd("SET");
        set.arg(key).arg(&token).arg("NX");
        set.arg("PX").arg(TTL.as_millis() as u64);
        let mut backoff = FIRST_BACKOFF;
        while !set.query::<bool>(&mut self.connection)? {
            thread::sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0));
            backoff = LAST_BACKOFF.min(backoff * 2);
        }
        let value = body();
        let mut release = self.release.key(key);
        release.arg(&token).invoke::<()>(&mut self.connection)?;
        Ok(value)
    }
}
