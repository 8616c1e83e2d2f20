//! What the tests of one server share.

pub(crate) mod cause;
pub(crate) mod child;
pub(crate) mod clock;
pub(crate) mod is;
pub(crate) mod jobs;
pub(crate) mod script;

use std::fmt::Debug;
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub(crate) use kit::until_subscribed;
use kit::{Admin, CacheLoad, Deployment, Process, Relay, Request, Server, Topology, Worker, until};
pub(crate) use redis_synchronized::LossCause;
use redis_synchronized::{Client, Error, ErrorKind, Mutex, OwnedGuard, Status};

pub(crate) const KEY: &str = "lock:a";
/// For a lease that a test lets run out or be renewed.
pub(crate) const TTL: Duration = Duration::from_secs(1);
/// For a lease that must not end by itself, nor be renewed, while a test runs.
pub(crate) const LONG: Duration = Duration::from_secs(120);
/// Far less than [`LONG`], and far more than a busy machine needs.
pub(crate) const PROMPTLY: Duration = Duration::from_secs(3);
/// More waiters than one script wakes, which is `BATCH` in `queue.lua`.
pub(crate) const CROWD: usize = 130;
/// What a busy machine may add to a time that a test expects. It is for tests of a promised time:
/// where an order of events or a count of requests proves the same, check that instead.
pub(crate) const SLACK: Duration = Duration::from_millis(900);

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A server with two clients, one of them on a bad network.
pub(crate) struct Fixture {
    /// Goes through the relay, and gives up on a request after a second.
    pub(crate) ours: Client,
    pub(crate) theirs: Client,
    pub(crate) relay: Relay,
    pub(crate) server: Server,
}

impl Fixture {
    /// The scripts to take and free a lock are cached, so a trap catches a request that does run.
    pub(crate) fn start() -> Self {
        let server = Server::start();
        let relay = Relay::to(server.port());
        let (ours, theirs) = (connect(&relay.url(), "timeout=1s"), server.client());
        let guard = hold(&ours);
        let status = theirs.status(KEY).unwrap();
        assert_taken(&theirs);
        guard.unlock().unwrap();
        theirs.force_unlock(&status).unwrap();
        relay.take_requests();
        Self { ours, theirs, relay, server }
    }

    /// How many requests of this kind the relay has seen.
    pub(crate) fn count(&self, kind: fn(&Request) -> bool) -> usize {
        self.relay.requests().into_iter().filter(kind).count()
    }
}

/// A server that evicts keys which have an expiry.
pub(crate) fn cache() -> Server {
    Server::start_with(CacheLoad::server_args("volatile-lru"))
}

pub(crate) fn server_and_client() -> (Server, Client) {
    let server = Server::start();
    let client = server.client();
    (server, client)
}

/// A primary whose clients need both its replicas, so that pausing one leaves every write unconfirmed.
pub(crate) fn replicated_and_client() -> (Deployment, Client) {
    let deployment = Deployment::start(Topology::Replicated);
    let client = Client::connect(&deployment.url_with("replicas=2")).unwrap();
    (deployment, client)
}

/// A new process that has taken a lock with `command`.
#[track_caller]
pub(crate) fn holding_worker(server: &Server, command: &str) -> Worker {
    let worker = Worker::start(&server.url());
    worker.ok(command);
    worker
}

/// A new process that is the last in the queue, with a `command` of the form `lock KEY OPTION…`.
#[track_caller]
pub(crate) fn queued_worker(server: &Server, client: &Client, command: &str) -> Worker {
    let key = command.split(' ').nth(1).unwrap();
    let worker = Worker::start(&server.url());
    worker.send(command);
    until_status(client, key, |it| it.waiters.last().is_some_and(|last| last.pid == worker.pid()));
    worker
}

/// Starts `src/bin/probe.rs` with no Redis URL but those in `variables`.
pub(crate) fn probe(variables: &[(&str, &str)]) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_probe"));
    command.env_remove("REDIS_LOCK_URL").env_remove("REDIS_URL");
    Process::spawn(command.envs(variables.iter().copied()))
}

#[track_caller]
pub(crate) fn connect(url: &str, query: &str) -> Client {
    Client::connect(&format!("{url}?{query}")).unwrap()
}

/// The server's URL with `login`, which is `user:password`.
pub(crate) fn url_as(server: &Server, login: &str) -> String {
    server.url().replace("://", &format!("://{login}@"))
}

/// Takes [`KEY`] for [`LONG`].
#[track_caller]
pub(crate) fn hold(client: &Client) -> OwnedGuard {
    client.mutex(KEY).ttl(LONG).wait(PROMPTLY).lock_owned().unwrap()
}

/// Waits for `mutex` on another thread.
pub(crate) fn wait_for(mutex: Mutex) -> JoinHandle<Result<OwnedGuard, Error>> {
    thread::spawn(move || mutex.lock_owned())
}

/// What a thread returns, which it must do [`PROMPTLY`].
#[track_caller]
pub(crate) fn outcome<T>(thread: JoinHandle<T>) -> T {
    within(PROMPTLY, || until("the thread ends", || thread.is_finished()));
    thread.join().unwrap()
}

#[track_caller]
pub(crate) fn within<T>(limit: Duration, action: impl FnOnce() -> T) -> T {
    between(Duration::ZERO, limit, action)
}

#[track_caller]
pub(crate) fn between<T>(least: Duration, most: Duration, action: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let value = action();
    let took = start.elapsed();
    assert!((least..most).contains(&took), "took {took:?}, not {least:?} to {most:?}");
    value
}

/// Runs `check` again and again for `span`.
pub(crate) fn throughout(span: Duration, mut check: impl FnMut()) {
    let start = Instant::now();
    while start.elapsed() < span {
        thread::sleep(ms(25));
        check();
    }
}

#[track_caller]
pub(crate) fn assert_kind<T: Debug>(result: Result<T, Error>, kind: ErrorKind) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error
}

#[track_caller]
pub(crate) fn assert_lost<T: Debug>(result: Result<T, Error>, cause: LossCause) -> Error {
    let error = assert_kind(result, ErrorKind::Lost);
    assert_eq!(error.loss_cause(), Some(cause), "{error}");
    error
}

/// `fact` is the one thing that the message must name: a setting, a number, a key, or else a [`cause`].
#[track_caller]
pub(crate) fn assert_fails<T: Debug>(
    result: Result<T, Error>,
    kind: ErrorKind,
    fact: &str,
) -> Error {
    let error = assert_kind(result, kind);
    let names_it = error.to_string().to_lowercase().contains(&fact.to_lowercase());
    assert!(names_it, "expected {fact:?} in {error:?}");
    error
}

#[track_caller]
pub(crate) fn assert_taken(client: &Client) {
    let guard = client.mutex(KEY).try_lock_owned().unwrap();
    assert!(guard.is_none(), "a second holder got in");
}

/// The lock can be had [`PROMPTLY`].
#[track_caller]
pub(crate) fn assert_free(client: &Client) {
    hold(client).unlock().unwrap();
}

#[track_caller]
pub(crate) fn assert_every_key_expires(server: &Server) {
    let script = "for _, key in ipairs(redis.call('KEYS', '*')) do
        if redis.call('PTTL', key) == -1 then return key end end";
    assert_eq!(server.query::<Option<String>>(&["EVAL", script, "0"]), None);
}

/// What is at [`KEY`].
pub(crate) fn token(server: &Server) -> Option<String> {
    server.query(&["GET", KEY])
}

#[track_caller]
pub(crate) fn until_status(client: &Client, key: &str, condition: impl Fn(Status) -> bool) {
    until("the lock's status is as expected", || condition(client.status(key).unwrap()));
}

#[track_caller]
pub(crate) fn until_queued(client: &Client, waiters: usize) {
    until("the queue has that length", || client.status(KEY).unwrap().queued == waiters);
}

#[track_caller]
pub(crate) fn until_sleeping(client: &Client, waiters: usize) {
    until_status(client, KEY, |status| status.sleeping == waiters);
}

/// Waits until a lease of [`TTL`] at [`KEY`] has run out. Nothing may extend it meanwhile, except
/// one renewal that was already on its way.
#[track_caller]
pub(crate) fn assert_runs_out(server: &Server) {
    let (mut left, mut renewals) = (server.pttl(KEY), 0);
    until("the key runs out", || {
        let before = std::mem::replace(&mut left, server.pttl(KEY));
        renewals += u32::from(left > before);
        assert!(left <= TTL.as_millis() as i64 && renewals <= 1, "it is still being renewed");
        left == -2
    });
}
