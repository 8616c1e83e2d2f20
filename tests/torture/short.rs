//! A few seconds of torture on each deployment. `scripts/torture` runs it for longer.
//!
//! Each run keeps a core busy, so they go in three groups and not all at once.

use std::process::Command;

/// `fault` is the first that the deployment meets.
fn torture(deployment: &str, fault: &str) {
    let output = Command::new(env!("CARGO_BIN_EXE_torture"))
        .args(["--seed", "1", "--duration", "6s", "--deployment", deployment])
        .output()
        .unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success() && out.contains(fault), "{out}{err}");
}

#[test]
fn single_named_and_quorum() {
    torture("single", "Restart");
    torture("named", "FailOver");
    torture("quorum", "Restart");
}

#[test]
fn durable_and_sentinel() {
    torture("durable", "Restart");
    torture("sentinel", "FailOver");
}

#[test]
fn tls_and_cluster() {
    torture("tls", "Restart");
    torture("cluster", "MoveSlot");
}
