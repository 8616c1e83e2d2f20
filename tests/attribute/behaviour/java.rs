//! Where `docs/java.md` says that this library differs from Java, it does.

use redis_synchronized::{ErrorKind, Mode, State, testing};

use crate::state;

#[test]
fn a_read_inside_a_write_is_no_downgrade() {
    let client = testing::init().client();
    let lock = client.rwlock("java:downgrade");
    let write = lock.write().unwrap();
    let read = lock.read().unwrap();
    write.unlock().unwrap();
    assert_eq!(state("java:downgrade"), State::Held(Mode::Exclusive));
    read.downgrade().unwrap();
    assert_eq!(state("java:downgrade"), State::Held(Mode::Read));
    assert_eq!(lock.write().unwrap_err().kind(), ErrorKind::Deadlock);
}
