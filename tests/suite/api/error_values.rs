//! What an error and a watch tell without their text.

use std::{mem, thread};

use kit::{Admin, Fault, Server};
use redis_synchronized::{Error, LossCause, Mutex};

use crate::support::*;

fn cause(result: Result<(), Error>) -> Option<LossCause> {
    result.unwrap_err().loss_cause()
}

fn holder_label(mutex: Mutex) -> Option<String> {
    let busy = outcome(wait_for(mutex.wait(ms(0)))).unwrap_err();
    assert_eq!(busy.loss_cause(), None);
    busy.holder().map(|party| party.label.clone())
}

#[test]
fn each_loss_has_its_cause() {
    let Fixture { ours, theirs, relay, server } = Fixture::start();
    let deleted = theirs.mutex("deleted").ttl(TTL).lock().unwrap();
    server.run(&["DEL", "deleted"]);
    let limited = theirs.mutex("limited").max_hold(TTL).lock().unwrap();
    let cut_off = ours.mutex("cut off").ttl(TTL).lock().unwrap();
    relay.swallow();
    for (guard, expected) in [
        (deleted, LossCause::KeyGone),
        (limited, LossCause::MaxHold),
        (cut_off, LossCause::Expired),
    ] {
        let watch = guard.watch();
        assert_eq!(cause(watch.outcome()), Some(expected));
        assert_eq!(cause(guard.unlock()), Some(expected));
        assert_eq!(cause(watch.outcome()), Some(expected));
    }

    let leak = thread::spawn(move || {
        mem::ManuallyDrop::new(theirs.mutex("leaked").lock().unwrap()).watch()
    });
    assert_eq!(cause(leak.join().unwrap().outcome()), Some(LossCause::Abandoned));
}

#[test]
fn busy_names_the_holder() {
    let (server, client) = server_and_client();
    let theirs = connect(&server.url(), "label=billing");
    let _alone = hold(&theirs);
    let _readers = [(); 2].map(|()| theirs.rwlock("shared").fair(true).read_owned().unwrap());
    server.run(&["SET", "foreign", "x", "EX", "100"]);
    assert_eq!(holder_label(client.mutex(KEY)).unwrap(), "billing");
    assert_eq!(holder_label(theirs.mutex(KEY)).unwrap(), "billing", "behind another thread");
    assert_eq!(holder_label(client.mutex("shared")).unwrap(), "billing");
    assert_eq!(holder_label(client.mutex("foreign")), None);
}

#[test]
fn a_watch_waits_for_what_the_release_finds() {
    for is_deleted in [false, true] {
        let fixture = Fixture::start();
        let guard = hold(&fixture.ours);
        let watch = guard.watch();
        if is_deleted {
            fixture.server.run(&["DEL", KEY]);
        }
        let release = fixture.relay.once(is::release, Fault::HoldRequest);
        let watcher = thread::spawn(move || watch.outcome());
        let unlock = thread::spawn(move || guard.unlock());
        release.wait();
        release.lift();
        let seen = outcome(watcher);
        assert_eq!(seen, outcome(unlock));
        assert_eq!(seen.is_err(), is_deleted);
    }
}

#[test]
fn a_monitors_wait_and_the_release_of_several_keys_are_no_loss() {
    let server = Server::start();
    let guard = server.client().mutex(KEY).lock().unwrap();
    let watch = guard.watch();
    guard.wait_for(ms(1)).unwrap();
    assert_eq!(watch.outcome(), Ok(()));

    let watch = server.client().mutex_all(["a", "b"]).lock().unwrap().watch();
    assert_eq!(watch.outcome(), Ok(()));
    assert_eq!(cause(watch.check()), None);
}
