//! A few seconds of torture on each deployment. `scripts/torture` runs it for longer.
//!
//! Each run keeps a core busy, so they go in two groups and not all at once. They are not in the
//! suite, whose timed tests they would starve.

use std::process::Command;

/// `fault` is the first that the deployment meets.
fn torture(deployment: &str, fault: &str) {
    let output = Command::new(env!("CARGO_BIN_EXE_torture"))
        .args(["--seed", "1", "--duration", "4s", "--deployment", deployment])
        .output()
        .unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success() && out.contains(fault), "{out}{err}");
}

#[test]
fn on_one_server_and_on_sentinel() {
    torture("single", "Restart");
    torture("sentinel", "FailOver");
}

#[test]
fn on_a_full_cache_and_on_a_cluster() {
    torture("cache-ttl", "Restart");
    torture("cluster", "MoveSlot");
}

#[test]
#[ignore = "run by scripts/release"]
fn on_the_other_deployments() {
    torture("durable", "Restart");
    torture("tls", "Restart");
    torture("quorum", "Restart");
    torture("cache-lru", "Restart");
    torture("named", "FailOver");
}
