//! One server, and workers of an old release and of today's code on it.

use std::process::Command;
use std::sync::OnceLock;
use std::{fs, thread};

use kit::{AclPage, Admin, Server, Worker, until};
use redis_synchronized::{Client, Mode, State, Status};

use crate::release::{PROCESSORS, Release};

/// The key of most cases. It matches the pattern in the ACL line.
pub(crate) const KEY: &str = "lock:a";

/// Makes a server one that would evict if it were full.
pub(crate) const CACHE_ARGS: [&str; 4] =
    ["--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"];

/// Whom the clients log in as.
#[derive(Clone, Copy)]
pub(crate) enum User {
    Default,
    /// The user of the `ACL SETUSER` line in the manual of the old release.
    AclLine,
    /// That user, with the permissions that the same page lists for hand-over by message.
    AclLineWithMessages,
    /// The default user of a server that would evict if it were full.
    OfACache,
    /// The user of the ACL line on such a server, with the permissions for it and for messages.
    AclLineOnACache,
}

pub(crate) struct Fleet {
    pub(crate) server: Server,
    old: Release,
    user: User,
    client: OnceLock<Client>,
}

/// Runs `case` with `old` in the first role and today's code in the second, and at the same time the
/// other way round, each on a server of its own.
pub(crate) fn in_both_directions(old: Release, user: User, case: fn(&Fleet, Release, Release)) {
    side_by_side(old, |first, second| case(&Fleet::start(old, user), first, second));
}

/// As [`in_both_directions`], for a case that starts its own servers. A panic names the direction.
pub(crate) fn side_by_side(old: Release, case: impl Fn(Release, Release) + Sync) {
    // A build waits for the cases that run, so it cannot start from within one.
    old.worker();
    let _processors = PROCESSORS.read();
    thread::scope(|scope| {
        for (first, second) in [(old, Release::Current), (Release::Current, old)] {
            let (name, case) = (format!("first: {first:?}, second: {second:?}"), &case);
            let thread = thread::Builder::new().name(name);
            thread.spawn_scoped(scope, move || case(first, second)).unwrap();
        }
    });
}

/// Runs `case` as the user that 0.1 had with messages, and then on a cache, each time on a new server.
pub(crate) fn with_and_without_records(case: fn(&Fleet)) {
    Release::V0_1.worker();
    let _processors = PROCESSORS.read();
    case(&Fleet::start(Release::V0_1, User::AclLineWithMessages));
    case(&Fleet::start(Release::V0_1, User::OfACache));
}

impl Fleet {
    fn start(old: Release, user: User) -> Self {
        let server = match user {
            User::Default | User::AclLine | User::AclLineWithMessages => Server::start(),
            User::OfACache | User::AclLineOnACache => Server::start_with(CACHE_ARGS),
        };
        let page = fs::read_to_string(old.old().source().join("docs/acl.md")).unwrap();
        let create_user = |rows| AclPage(&page).create_user(&server, rows);
        match user {
            User::Default | User::OfACache => {}
            User::AclLine => create_user(&[]),
            User::AclLineWithMessages => create_user(&["Hand-over"]),
            User::AclLineOnACache => create_user(&["Hand-over", "A server that evicts"]),
        }
        Self { server, old, user, client: OnceLock::new() }
    }

    fn login(&self, url: &str) -> String {
        match self.user {
            // Release 0.1 takes such a server only with this, and writes no records.
            User::OfACache if self.old == Release::V0_1 => format!("{url}?allow_eviction=true"),
            User::Default | User::OfACache => url.to_owned(),
            User::AclLine | User::AclLineWithMessages | User::AclLineOnACache => {
                AclPage::login(url)
            }
        }
    }

    /// Today's library, logged in as the workers are. It connects on first use, since every client
    /// sweeps, and some cases must know who did.
    pub(crate) fn client(&self) -> &Client {
        self.client.get_or_init(|| Client::connect(&self.login(&self.server.url())).unwrap())
    }

    pub(crate) fn worker(&self, release: Release) -> Worker {
        self.worker_at(release, &self.server.url())
    }

    /// A worker that reaches the server through `url`, such as a relay's.
    pub(crate) fn worker_at(&self, release: Release, url: &str) -> Worker {
        Worker::start_as(&mut Command::new(release.worker()), &self.login(url))
    }

    /// A new worker that holds [`KEY`] with `options`.
    #[track_caller]
    pub(crate) fn holder(&self, release: Release, options: &str) -> Worker {
        self.worker_after(release, &format!("try {KEY} {options}"))
    }

    /// A new worker that has answered `command` with `ok`.
    #[track_caller]
    pub(crate) fn worker_after(&self, release: Release, command: &str) -> Worker {
        let worker = self.worker(release);
        worker.ok(command);
        worker
    }

    /// A new worker that is the last in the queue of [`KEY`], with `options`.
    #[track_caller]
    pub(crate) fn waiter(&self, release: Release, options: &str) -> Worker {
        self.queued_by(release, &format!("lock {KEY} {options}"))
    }

    /// A new worker that `command` has made the last in the queue of [`KEY`].
    #[track_caller]
    pub(crate) fn queued_by(&self, release: Release, command: &str) -> Worker {
        let worker = self.worker(release);
        worker.send(command);
        until("today's status shows it last in the queue", || {
            self.status().waiters.last().is_some_and(|last| last.pid == worker.pid())
        });
        worker
    }

    /// The keys in Redis, but for those on a cache that wait for a sweep: the index, and the record of a
    /// group that release 0.1 was the last to leave.
    pub(crate) fn keys(&self) -> Vec<String> {
        let mut keys = self.server.keys();
        keys.retain(|key| !key.contains(":~index:"));
        if self.old == Release::V0_1 {
            keys.retain(|key| !key.contains(":~record:"));
        }
        keys
    }

    /// Today's status of [`KEY`].
    pub(crate) fn status(&self) -> Status {
        self.client().status(KEY).unwrap()
    }

    /// As [`status`](Self::status), for a key at rest. It asserts that the old release reads the same,
    /// unless that is 0.1, whose worker has no such command.
    #[track_caller]
    pub(crate) fn agreed_status(&self) -> Status {
        if self.old != Release::V0_1 {
            let read_by = |release| self.worker(release).ask(&format!("status {KEY}"));
            assert_eq!(read_by(self.old), read_by(Release::Current));
        }
        self.status()
    }

    /// Has `release` remove the holders of [`KEY`]. Today's code stands in for 0.1, as above.
    #[track_caller]
    pub(crate) fn force_unlock(&self, release: Release) {
        let release = if release == Release::V0_1 { Release::Current } else { release };
        assert_eq!(self.worker(release).ask(&format!("force_unlock {KEY}")), "true");
    }

    /// Asserts that both releases see [`KEY`] in `state`, with `workers` as its holders.
    #[track_caller]
    pub(crate) fn assert_holders<'a>(
        &self,
        state: State,
        workers: impl IntoIterator<Item = &'a Worker>,
    ) {
        let status = self.agreed_status();
        let mut shown: Vec<_> = status.holders.iter().map(|holder| holder.party.pid).collect();
        let mut expected: Vec<_> = workers.into_iter().map(|worker| worker.pid()).collect();
        shown.sort_unstable();
        expected.sort_unstable();
        assert_eq!((status.state, shown), (state, expected));
    }

    /// The mode in which today's status shows `worker` to hold [`KEY`].
    #[track_caller]
    pub(crate) fn mode_of(&self, worker: &Worker) -> Mode {
        let holders = self.status().holders;
        let holder = holders.iter().find(|holder| holder.party.pid == worker.pid());
        holder.expect("it is no holder").party.mode
    }

    /// Waits until this many wait at [`KEY`] for a notification, a latch or a barrier.
    #[track_caller]
    pub(crate) fn until_sleeping(&self, count: usize) {
        until("today's status shows them asleep", || self.status().sleeping == count);
    }
}

/// The names of the helpers with `role`.
pub(crate) fn helpers(server: &Server, role: &str) -> Vec<String> {
    server.query(&["KEYS", &format!("*:~{role}:*")])
}

/// Asserts that `answer` is an error of `kind`.
#[track_caller]
pub(crate) fn assert_error(answer: &str, kind: &str) {
    assert!(answer.starts_with(&format!("{kind}: ")), "not {kind}: {answer}");
}
