//! What is particular to `memory://`. The contract has the rest.

use std::time::Duration;

use kit::{query_memory, until};
use redis::Value;
use redis_synchronized::testing::MemoryStore;
use redis_synchronized::{Client, ErrorKind, Verdict};

use crate::support::*;

#[test]
fn the_clients_of_one_process_share_it_and_other_processes_do_not() {
    let _guard = hold(&Client::connect("memory://").unwrap());
    assert_taken(&Client::connect(" MEMORY:///").unwrap());
    assert_free(&connect("memory://", "prefix=other:"));
    assert_free(&MemoryStore::new().client());

    let program = probe(&[("REDIS_URL", "memory://")]);
    assert_eq!(program.ask(&format!("result {KEY}")), "the body runs");
}

#[test]
fn a_forked_child_is_refused_its_copy() {
    let program = probe(&[("REDIS_URL", "memory://")]);
    let child = program.ask(&format!("fork {KEY}"));
    assert!(child.starts_with("error: ") && child.contains("is for one process"), "{child}");
    // The child of a probe goes on reading commands after an error.
    program.finish();
    assert_eq!(program.reply(), "parent: unlock Ok(())");
}

#[test]
fn a_url_that_asks_for_more_than_it_has_is_refused() {
    for (url, phrase) in [
        ("memory://localhost", "no host or path"),
        ("memory://?db=1", "needs a Redis server"),
        ("memory://?replicas=1", "needs a Redis server"),
        ("memory://?ssl=true", "needs a Redis server"),
        ("memory://?tls_ca=a.pem", "rediss://"),
    ] {
        assert_fails(Client::connect(url), ErrorKind::Config, phrase);
    }
    let dropped = MemoryStore::new().url();
    assert_fails(Client::connect(&dropped), ErrorKind::Unavailable, "no test in this process");
}

#[test]
fn settings_for_a_real_server_do_no_harm() {
    let store = MemoryStore::new();
    let builder = Client::builder(&store.url()).user("app").password("secret").restart_grace(LONG);
    assert_free(&builder.clone().connect().unwrap());
    let findings = builder.doctor("lock:");
    assert!(findings.iter().all(|finding| finding.verdict < Verdict::Warning), "{findings:?}");
}

#[test]
fn a_listing_takes_its_prefix_as_plain_text() {
    let store = MemoryStore::new();
    let client = store.client();
    let _guard = client.mutex_all([r"a*\[", r"a*\[b", "ab"]).lock().unwrap();
    assert_eq!(client.list(r"a*\").unwrap().flat_map(|page| page.unwrap().locks).count(), 2);
}

#[test]
fn the_key_of_a_dead_holder_expires() {
    let store = MemoryStore::new();
    let _guard = store.client().mutex(KEY).ttl(Duration::from_millis(500)).lock().unwrap();
    store.stop();
    until("the key is gone", || query_memory(&store, &["PTTL", KEY]) == Value::Int(-2));
}
