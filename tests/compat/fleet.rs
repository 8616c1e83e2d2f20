//! One server, and workers of both releases on it.

use std::fs;
use std::process::Command;

use kit::{AclPage, Admin, Server, Worker, until};
use redis_synchronized::{Client, Status};

use crate::release::old_release;

/// The key of every case. It matches the pattern in the ACL line.
pub(crate) const KEY: &str = "lock:a";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Release {
    Old,
    Current,
}

/// Whom the clients log in as.
#[derive(Clone, Copy)]
pub(crate) enum User {
    Default,
    /// The user of the `ACL SETUSER` line in the manual of 0.1.
    AclLine,
    /// That user, with the permissions that the same page lists for hand-over by message.
    AclLineWithMessages,
    /// The default user of a server that would evict if it were full.
    OfACache,
}

pub(crate) struct Fleet {
    pub(crate) server: Server,
    /// Today's library, logged in as the workers are.
    pub(crate) client: Client,
    user: User,
}

/// Runs `case` with the old release in the first role and today's in the second, and then the
/// other way round, each time on a new server.
pub(crate) fn in_both_directions(user: User, case: fn(&Fleet, Release, Release)) {
    for (first, second) in [(Release::Old, Release::Current), (Release::Current, Release::Old)] {
        println!("first: {first:?}, second: {second:?}");
        case(&Fleet::start(user), first, second);
    }
}

/// Runs `case` as the user that 0.1 had with messages, and then on a cache, each time on a new server.
pub(crate) fn with_and_without_records(case: fn(&Fleet)) {
    case(&Fleet::start(User::AclLineWithMessages));
    case(&Fleet::start(User::OfACache));
}

impl User {
    fn login(self, url: &str) -> String {
        match self {
            Self::Default => url.to_owned(),
            Self::OfACache => format!("{url}?allow_eviction=true"),
            Self::AclLine | Self::AclLineWithMessages => AclPage::login(url),
        }
    }
}

impl Fleet {
    fn start(user: User) -> Self {
        let page = fs::read_to_string(old_release().source.join("docs/acl.md")).unwrap();
        let server = Server::start();
        match user {
            User::Default => {}
            User::OfACache => {
                server.run(&["CONFIG", "SET", "maxmemory", "1gb"]);
                server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
            }
            User::AclLine => AclPage(&page).create_user(&server, &[]),
            User::AclLineWithMessages => AclPage(&page).create_user(&server, &["Hand-over"]),
        }
        let client = Client::connect(&user.login(&server.url())).unwrap();
        Self { server, client, user }
    }

    pub(crate) fn worker(&self, release: Release) -> Worker {
        self.worker_at(release, &self.server.url())
    }

    /// A worker that reaches the server through `url`, such as a relay's.
    pub(crate) fn worker_at(&self, release: Release, url: &str) -> Worker {
        let mut command = match release {
            Release::Old => Command::new(old_release().worker.programs()[0]),
            Release::Current => Command::new(Worker::binary()),
        };
        Worker::start_as(&mut command, &self.user.login(url))
    }

    /// A new worker that holds [`KEY`] with `options`.
    #[track_caller]
    pub(crate) fn holder(&self, release: Release, options: &str) -> Worker {
        let worker = self.worker(release);
        worker.ok(&format!("try {KEY} {options}"));
        worker
    }

    /// A new worker that is the last in the queue of [`KEY`], with `options`.
    #[track_caller]
    pub(crate) fn waiter(&self, release: Release, options: &str) -> Worker {
        let worker = self.worker(release);
        worker.send(&format!("lock {KEY} {options}"));
        until("today's status shows it last in the queue", || {
            self.status().waiters.last().is_some_and(|last| last.pid == worker.pid())
        });
        worker
    }

    /// The keys in Redis, but for those on a cache that wait for a sweep: the index, and the record of a
    /// group that the old release was the last to leave.
    pub(crate) fn keys(&self) -> Vec<String> {
        self.server
            .keys()
            .into_iter()
            .filter(|key| !key.contains(":~index:") && !key.contains(":~record:"))
            .collect()
    }

    pub(crate) fn status(&self) -> Status {
        self.client.status(KEY).unwrap()
    }
}
