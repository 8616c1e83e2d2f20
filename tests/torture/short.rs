//! A few seconds of torture on each deployment. `scripts/torture` runs it for longer.
//!
//! Each run keeps a core busy, so they go in two groups and not all at once.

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
fn without_replicas() {
    torture("single", "Restart");
    torture("durable", "Restart");
    torture("tls", "Restart");
    torture("quorum", "Restart");
    torture("cache-ttl", "Restart");
    torture("cache-lru", "Restart");
}

#[test]
fn with_replicas() {
    torture("named", "FailOver");
    torture("sentinel", "FailOver");
    torture("cluster", "MoveSlot");
}
