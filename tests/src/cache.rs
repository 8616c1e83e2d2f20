//! Keeps the servers of a deployment full, as a busy cache is, so that they evict all the time.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use redis::RedisResult;

use crate::{Admin, Deployment, until};

/// The values are large, so the server has few keys, and finds a lock's soon when it evicts.
const FILL: &str =
    "redis.call('SETRANGE', KEYS[1], 250000, 'x') redis.call('EXPIRE', KEYS[1], 3600)";
const PAUSE: Duration = Duration::from_millis(4);

/// Writes cached values until it is dropped.
#[derive(Debug)]
pub struct CacheLoad {
    _alive: Arc<()>,
}

impl CacheLoad {
    /// Every key that it writes starts with this.
    pub const PREFIX: &str = "cache:";

    /// The arguments for a server that evicts by `policy`.
    pub fn server_args(policy: &str) -> [&str; 4] {
        ["--maxmemory", "16mb", "--maxmemory-policy", policy]
    }

    /// Returns once every primary has evicted a key.
    pub fn start(deployment: &Deployment) -> Self {
        let alive = Arc::new(());
        for server in deployment.servers() {
            let (url, alive) = (server.url(), Arc::downgrade(&alive));
            thread::spawn(move || {
                while fill(&url, &alive).is_err() && alive.strong_count() > 0 {
                    thread::sleep(PAUSE * 10);
                }
            });
        }
        for primary in deployment.primaries() {
            until("it evicts", || primary.info("evicted_keys").is_some_and(|count| count != "0"));
        }
        Self { _alive: alive }
    }
}

/// The error is that of the connection.
fn fill(url: &str, alive: &Weak<()>) -> RedisResult<()> {
    let mut connection = redis::Client::open(url)?.get_connection()?;
    while alive.strong_count() > 0 {
        let key = format!("{}{}", CacheLoad::PREFIX, fastrand::u64(..));
        // A replica, or a shard that does not own the key, answers with an error.
        connection.send_packed_command(
            &redis::cmd("EVAL").arg(FILL).arg(1).arg(key).get_packed_command(),
        )?;
        connection.recv_response()?;
        thread::sleep(PAUSE);
    }
    Ok(())
}
