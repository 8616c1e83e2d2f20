//! How long a holder has held, in `status` and `list`.

use std::time::Instant;

use kit::until;

use crate::support::*;

#[test]
fn it_runs_on_through_renewals_for_every_kind() {
    let (_server, client) = server_and_client();
    let before = Instant::now();
    let _guards = [
        client.mutex("alone").ttl(TTL * 2).lock_owned().unwrap(),
        client.rwlock("shared").fair(true).ttl(TTL * 2).read_owned().unwrap(),
        client.rwlock("shared").fair(true).ttl(TTL * 2).read_owned().unwrap(),
    ];
    let after = Instant::now();
    until("they are renewed twice", || client.stats().renewals >= 6);

    let least = after.elapsed();
    let locks = client.list("").unwrap().flat_map(|page| page.unwrap().locks);
    let holders: Vec<_> = locks.flat_map(|lock| lock.holders).collect();
    assert_eq!(holders.len(), 3);
    for holder in holders {
        // Both ends are rounded to milliseconds.
        let expected = least - ms(2)..before.elapsed() + ms(2);
        assert!(expected.contains(&holder.held_for.unwrap()), "{holder:?}, not {expected:?}");
    }
}

#[test]
fn a_holder_that_has_queued_says_so() {
    let (server, client) = server_and_client();
    let holder = || client.status(KEY).unwrap().holders.remove(0);
    let first = hold(&server.client());
    assert!(!holder().includes_wait);
    let second = wait_for(client.mutex(KEY));
    until_queued(&client, 1);
    first.unlock().unwrap();
    let _second = outcome(second).unwrap();
    assert!(holder().includes_wait && holder().held_for.is_some());
}

#[test]
fn a_key_that_min_hold_keeps_has_none() {
    let (_server, client) = server_and_client();
    let held_for = || client.status(KEY).unwrap().holders[0].held_for;
    let guard = client.mutex(KEY).min_hold(LONG).try_lock().unwrap().unwrap();
    assert!(held_for().is_some());
    guard.unlock().unwrap();
    assert_eq!(held_for(), None);
}
