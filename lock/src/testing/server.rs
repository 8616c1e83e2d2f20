//! A private `redis-server`.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::port::ReservedPort;
use crate::api::client::Client;
use crate::api::global;
use crate::safety::NEW_TEST_SERVER;

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Leads the server's process group and ends it when its input does, which even a killed test
/// brings about. The kernel sends HUP to such a group if a member is paused.
const WATCHDOG: &str = r#"trap '' HUP; read -r _; rm -rf "$0" || rm -rf "$0"; kill -9 0"#;

/// Points the global client at a server that the whole test process shares, and returns that
/// server. Every test may call it. Unix only.
///
/// ```
/// redis_synchronized::testing::init();
///
/// let guard = redis_synchronized::global()?.mutex("lock:report").lock()?;
/// assert!(guard.is_held());
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
///
/// # Panics
///
/// As [`Server::start`], or if something else has already set up the global client.
pub fn init() -> &'static Server {
    static SHARED: OnceLock<Server> = OnceLock::new();
    SHARED.get_or_init(|| {
        let server = Server::start();
        global::init(server.client())
            .unwrap_or_else(|error| panic!("call testing::init before any other use: {error}"));
        server
    })
}

/// A `redis-server` on a loopback port of its own, without persistence. Unix only.
///
/// It runs the binary that `REDIS_SERVER` names, or else the `redis-server` on `PATH`. The process
/// and its directory go when the value drops or the test process ends, however that ends.
///
/// ```
/// use redis_synchronized::testing::Server;
///
/// let server = Server::start();
/// let (ours, theirs) = (server.client(), server.client());
///
/// let _guard = ours.mutex("lock:report").lock()?;
/// assert!(theirs.mutex("lock:report").try_lock()?.is_none());
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
#[derive(Debug)]
pub struct Server {
    args: Vec<OsString>,
    port: ReservedPort,
    process: Mutex<Option<Child>>,
    watchdog: Child,
    dir: TempDir,
}

impl Server {
    /// Starts a server and waits until it takes connections.
    ///
    /// # Panics
    ///
    /// If there is no `redis-server`, or it does not start.
    #[must_use = "the server stops when it is dropped"]
    pub fn start() -> Self {
        Self::start_with::<&str>([])
    }

    /// As [`start`](Self::start), with more arguments for `redis-server`. Leave the port and the
    /// log settings alone.
    ///
    /// ```
    /// # use redis_synchronized::testing::Server;
    /// let server = Server::start_with(["--appendonly", "yes"]);
    /// ```
    #[must_use = "the server stops when it is dropped"]
    pub fn start_with<S: AsRef<OsStr>>(args: impl IntoIterator<Item = S>) -> Self {
        let port = ReservedPort::new().unwrap_or_else(|error| panic!("cannot get a port: {error}"));
        let dir = TempDir::with_prefix("redis-test-").expect("cannot make a temporary directory");
        File::create(dir.path().join("redis.conf")).expect("cannot write redis.conf");
        // A client does not pause after the start of a server that has this link in its path.
        symlink(".", dir.path().join(NEW_TEST_SERVER)).expect("cannot make a link");
        let config = dir.path().join(NEW_TEST_SERVER).join("redis.conf");
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG])
            .arg(dir.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("cannot run /bin/sh");
        let server = Self {
            args: args.into_iter().map(|arg| arg.as_ref().into()).collect(),
            port,
            process: Mutex::new(None),
            watchdog,
            dir,
        };
        server.launch(&config).unwrap_or_else(|log| panic!("redis-server did not start:\n{log}"));
        server
    }

    /// `redis://127.0.0.1:` and the port.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// The port, which the system chose. It is kept while the server is stopped, and so is the cluster
    /// bus port, 10,000 above it.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The working directory, with `redis.conf`, `redis.log` and any data files.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The server's process id, or `None` while it is stopped.
    pub fn pid(&self) -> Option<u32> {
        self.process.lock().as_ref().map(Child::id)
    }

    /// A new client, which contends with the others as a separate process would.
    ///
    /// # Panics
    ///
    /// If it cannot connect.
    pub fn client(&self) -> Client {
        Client::connect(&self.url()).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Kills the server, as a crash would, and waits until it is gone.
    ///
    /// ```
    /// # use redis_synchronized::{ErrorKind, testing::Server};
    /// let server = Server::start();
    /// let mutex = server.client().mutex("lock:report");
    /// server.stop();
    /// assert_eq!(mutex.try_lock().unwrap_err().kind(), ErrorKind::Unavailable);
    /// ```
    pub fn stop(&self) {
        if let Some(mut process) = self.process.lock().take() {
            // Either fails only if the process is already gone.
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Stops the server if it runs, and starts it again on the same port and directory. Locks then
    /// pause as after any restart of Redis, which they do not after [`start`](Self::start).
    ///
    /// # Panics
    ///
    /// If it does not start.
    pub fn restart(&self) {
        self.launch(&self.dir().join("redis.conf"))
            .unwrap_or_else(|log| panic!("redis-server did not restart:\n{log}"));
    }

    /// Readiness is read from the server's own log, since a stranger could answer on the port.
    /// The error is that log.
    fn launch(&self, config: &Path) -> Result<(), String> {
        self.stop();
        let log_path = self.dir().join("redis.log");
        let log = File::create(&log_path).expect("cannot write redis.log");
        let binary = env::var_os("REDIS_SERVER").unwrap_or_else(|| "redis-server".into());
        let spawned = Command::new(&binary)
            .arg(config)
            .args(["--bind", "127.0.0.1", "--save", "", "--dir"])
            .arg(self.dir())
            .args(["--port", &self.port().to_string()])
            .args(&self.args)
            .process_group(self.watchdog.id().cast_signed())
            .stdin(Stdio::null())
            .stderr(log.try_clone().expect("cannot share redis.log"))
            .stdout(log)
            .spawn();
        let mut process = self.process.lock();
        let process = process.insert(spawned.unwrap_or_else(|error| {
            panic!("cannot run {binary:?}: {error}; install Redis, or set REDIS_SERVER to its path")
        }));

        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            let running = matches!(process.try_wait(), Ok(None));
            let log = fs::read(&log_path).expect("cannot read redis.log");
            let log = String::from_utf8_lossy(&log);
            if !running || Instant::now() > deadline {
                return Err(log.into_owned());
            }
            if log.contains("to accept connections") || log.contains("Sentinel ID") {
                return Ok(());
            }
            thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        // A line, because a forked child may be holding the pipe open.
        if let Some(mut input) = self.watchdog.stdin.take() {
            let _ = input.write_all(b"\n");
        }
        let _ = self.watchdog.wait();
    }
}
