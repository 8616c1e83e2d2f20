//! A few cases of routine work on each deployment, with stock settings. `scripts/routine` runs them
//! all, and holds them to the limits on speed, which a busy machine could miss.
//!
//! The jobs need `redis-lock`, which `cargo test --workspace` builds.

use std::process::Command;

#[test]
fn nothing_is_lost_and_grants_resume_before_the_failure_timeout() {
    let output = Command::new(env!("CARGO_BIN_EXE_routine"))
        .args(["--short", "--event", "replica-killed,failover", "--replicas", "1"])
        .output()
        .unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{out}{err}");
    assert_eq!(out.matches("| met |").count(), 6, "{out}");
}
