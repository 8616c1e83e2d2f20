//! What the public types print.

use kit::Server;
use redis_synchronized::{Cancel, ErrorKind, Mode, State};

use crate::support::*;

#[test]
fn kinds_and_states_are_plain_words() {
    assert_eq!(ErrorKind::Unavailable.to_string(), "unavailable");
    assert_eq!(State::Held(Mode::Permits(3)).to_string(), "held (permits = 3)");
}

#[test]
fn debug_shows_what_the_user_gave() {
    let (server, cancel) = (Server::start(), Cancel::new());
    cancel.cancel();
    let shown = format!("{:?}", server.client().semaphore(KEY, 2).ttl(LONG).cancel(&cancel));
    assert!(
        shown
            .starts_with(r#"Semaphore { keys: ["lock:a"], options: LockOptions { ttl: Some(120s)"#),
        "{shown}"
    );
    assert!(
        shown.ends_with("cancel: Some(Cancel { cancelled: true }) }, permits: 2, weight: 1 }"),
        "{shown}"
    );
}
