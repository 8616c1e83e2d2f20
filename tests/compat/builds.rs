//! What is built from an old release: a worker with its library, and its examples with today's.

use std::fs;

use crate::package::repository;
use crate::release::Release;

fn assert_the_worker_is_the_old_code(release: Release) {
    let (source, worker) = (release.old().source(), release.old().worker());
    let packages = worker.local_packages();
    for name in ["lock", "lock-macros"] {
        assert!(packages.contains(&source.join(name)), "{packages:?}");
        assert!(
            !packages.contains(&repository().join(name).canonicalize().unwrap()),
            "{packages:?}"
        );
    }

    // That is what Cargo meant to build. The scripts in the program show what it did link.
    let program = fs::read(release.worker()).unwrap();
    let program = String::from_utf8_lossy(&program);
    let only_in_this_release = if release == Release::V0_1 { "free" } else { "shared/value" };
    let scripts = ["acquire", "release", "shared/base", "shared/holders", "shared/queue"];
    for script in scripts.into_iter().chain([only_in_this_release]) {
        let path = source.join(format!("lock/src/protocol/lua/{script}.lua"));
        assert!(program.contains(&fs::read_to_string(path).unwrap()), "it lacks {script}.lua");
    }
}

fn assert_the_examples_compile(release: Release, count: usize) {
    let examples = release.old().compile_examples();
    assert_eq!((examples.count_examples(), examples.programs().len()), (count, 0));

    let (packages, source) = (examples.local_packages(), release.old().source());
    assert!(packages.contains(&repository().join("lock").canonicalize().unwrap()), "{packages:?}");
    assert!(!packages.iter().any(|package| package.starts_with(source)), "{packages:?}");
}

#[test]
#[ignore = "run by scripts/release"]
fn the_worker_of_0_1_is_the_old_code() {
    assert_the_worker_is_the_old_code(Release::V0_1);
}

#[test]
fn the_worker_of_0_2_is_the_old_code() {
    assert_the_worker_is_the_old_code(Release::V0_2);
}

#[test]
#[ignore = "run by scripts/release"]
fn the_examples_of_0_1_compile_with_todays_library() {
    assert_the_examples_compile(Release::V0_1, 5);
}

#[test]
#[ignore = "run by scripts/release"]
fn the_examples_of_0_2_compile_with_todays_library() {
    assert_the_examples_compile(Release::V0_2, 7);
}
