//! A worker in the test's own process, for a store that no other process can reach.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use parking_lot::Mutex;
use redis_synchronized::testing::MemoryStore;

use super::commands::obey_worker_commands;
use crate::WAIT_LIMIT;

/// A thread with a client of its own. Once it is dropped, it is cut off from the store.
#[derive(Debug)]
pub(super) struct WorkerThread {
    store: MemoryStore,
    commands: Sender<String>,
    answers: Mutex<Receiver<String>>,
}

impl WorkerThread {
    pub(super) fn start(store: &MemoryStore) -> Self {
        let store = store.alias();
        let client = store.client();
        let ((commands, lines), (sender, answers)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            obey_worker_commands(&client, lines, |answer| drop(sender.send(answer)));
        });
        Self { store, commands, answers: Mutex::new(answers) }
    }

    #[track_caller]
    pub(super) fn send(&self, line: &str) {
        self.commands.send(line.to_owned()).expect("the worker is gone");
    }

    #[track_caller]
    pub(super) fn reply(&self) -> String {
        self.answers.lock().recv_timeout(WAIT_LIMIT).expect("no line from the worker")
    }

    pub(super) fn try_reply(&self) -> Option<String> {
        self.answers.lock().try_recv().ok()
    }

    /// A thread cannot be killed. But the store never hears of it again, which others cannot tell apart.
    pub(super) fn kill(&self) {
        self.store.stop();
    }
}
