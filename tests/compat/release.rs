//! Takes the old releases from git history, and builds their workers and their examples.
//!
//! Each is unpacked under `target/tmp/compat/` and built when a test first needs it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use kit::Worker;
use parking_lot::RwLock;

use crate::package::{self, Build, repository, run};

/// A build holds this alone and the cases share it, so that no compiler starves a case's leases.
pub(crate) static PROCESSORS: RwLock<()> = RwLock::new(());

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Release {
    V0_1,
    V0_2,
    /// The working tree.
    Current,
}

impl Release {
    /// Its `worker` program.
    pub(crate) fn worker(self) -> PathBuf {
        match self {
            Self::Current => Worker::binary(),
            Self::V0_1 | Self::V0_2 => self.old().worker().programs()[0].to_owned(),
        }
    }

    pub(crate) fn old(self) -> &'static OldRelease {
        static V0_1: OldRelease = OldRelease::new("0-1", COMMIT_OF_0_1, own_worker);
        static V0_2: OldRelease = OldRelease::new("0-2", COMMIT_OF_0_2, todays_worker);
        match self {
            Self::V0_1 => &V0_1,
            Self::V0_2 => &V0_2,
            Self::Current => panic!("the working tree is no old release"),
        }
    }
}

const COMMIT_OF_0_1: &str = "46bd7bbb159ee6a95706853fc1327809277570eb";
const COMMIT_OF_0_2: &str = "3bb4b9bf8abf3cccdaeb7302e39543a362fdb1ca";

/// A release in git history. A step that has failed is not tried again for the next test.
pub(crate) struct OldRelease {
    /// The version, as it can stand in the name of a package.
    name: &'static str,
    commit: &'static str,
    worker_sources: fn(&Path) -> WorkerSources,
    source: OnceLock<Result<PathBuf, String>>,
    worker: OnceLock<Result<Build, String>>,
}

struct WorkerSources {
    main: PathBuf,
    /// The end of a manifest, from within its `[dependencies]`.
    needs: String,
}

/// For a release that lacks some of the API which today's worker uses.
fn own_worker(source: &Path) -> WorkerSources {
    WorkerSources { main: source.join("tests/src/bin/worker.rs"), needs: String::new() }
}

/// Today's worker has commands that the release's own lacked, such as those for latches.
fn todays_worker(_source: &Path) -> WorkerSources {
    let needs = r#"
        libc = "0.2"
        rustix = { version = "1.1", features = ["process"] }

        [lib]
        name = "kit"
        path = "tests/compat/old_kit.rs"
        "#;
    WorkerSources { main: "tests/src/bin/worker.rs".into(), needs: needs.into() }
}

impl OldRelease {
    const fn new(
        name: &'static str,
        commit: &'static str,
        worker_sources: fn(&Path) -> WorkerSources,
    ) -> Self {
        Self { name, commit, worker_sources, source: OnceLock::new(), worker: OnceLock::new() }
    }

    /// The root of its source tree.
    pub(crate) fn source(&self) -> &Path {
        let source = self.source.get_or_init(|| alone(|folder| self.unpack(folder)));
        source.as_ref().unwrap_or_else(|error| panic!("{error}"))
    }

    /// A worker that is built with its library.
    pub(crate) fn worker(&self) -> &Build {
        let build = self.worker.get_or_init(|| {
            let (name, library) = (format!("worker-{}", self.name), self.source().join("lock"));
            let WorkerSources { main, needs } = (self.worker_sources)(self.source());
            let sections = format!(
                r#"
                [[example]]
                name = "{name}"
                path = {main:?}

                [dependencies]
                redis-synchronized = {{ path = {library:?} }}
                {needs}"#
            );
            alone(|folder| package::build(folder, &name, &sections))
        });
        build.as_ref().unwrap_or_else(|error| panic!("{error}"))
    }

    /// Compiles its examples with today's library. They are compiled as libraries, so none is linked.
    pub(crate) fn compile_examples(&self) -> Build {
        let (name, examples) = (format!("examples-{}", self.name), self.source().join("examples"));
        let manifest = fs::read_to_string(examples.join("Cargo.toml")).unwrap();
        let (_, rest) = manifest.split_once("[dependencies]").unwrap();
        let (dependencies, _) = rest.split_once("[dev-dependencies]").unwrap();
        let dependencies = dependencies.replace("../lock", "lock");
        let demo = examples.join("demo.rs");
        let mut sections = format!(
            r#"
            [dependencies]
            {dependencies}

            # Nothing calls the `main` of a library.
            [lints.rust]
            dead_code = "allow"

            [lib]
            name = "demo"
            path = {demo:?}
            "#
        );
        for entry in fs::read_dir(examples).unwrap() {
            let path = entry.unwrap().path();
            if path.extension().is_some_and(|extension| extension == "rs") && path != demo {
                let example = path.file_stem().unwrap().display();
                sections += &format!(
                    r#"
                    [[example]]
                    name = "{name}-{example}"
                    path = {path:?}
                    crate-type = ["lib"]
                    "#
                );
            }
        }
        let build = alone(|folder| package::build(folder, &name, &sections));
        build.unwrap_or_else(|errors| panic!("{errors}"))
    }

    fn unpack(&self, folder: &Path) -> Result<PathBuf, String> {
        let Self { name, commit, .. } = self;
        let source = folder.join(commit);
        if source.exists() {
            return Ok(source);
        }
        let archive = folder.join("source.tar");
        let mut git = Command::new("git");
        git.current_dir(repository()).args(["archive", commit, "--output"]).arg(&archive);
        run(&mut git).map_err(|error| {
            format!(
                "these tests build an old release from commit {commit}, and git cannot read it. In \
                 a shallow clone, run `git fetch --unshallow`. Outside a clone, install git and \
                 clone the repository with its history.\n{error}"
            )
        })?;

        // Renamed once it is complete, so that an interrupted run leaves no partial tree in use.
        let partial = folder.join(format!("partial-{name}"));
        fs::create_dir_all(&partial).unwrap();
        run(Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(&partial))?;
        mark_version(&partial.join("Cargo.toml"));
        fs::rename(partial, &source).unwrap();
        Ok(source)
    }
}

/// Adds `+old` to the version of a workspace. One `Cargo.lock` cannot list two folders under the same
/// name and version, and the working tree has the version of the last release until the next.
fn mark_version(manifest: &Path) {
    let text = fs::read_to_string(manifest).unwrap();
    let version = text.lines().find(|line| line.starts_with("version = ")).unwrap();
    let marked = format!("{}+old\"", version.trim_end_matches('"'));
    fs::write(manifest, text.replacen(version, &marked, 1)).unwrap();
}

/// Gives `work` the folder of the old releases, once no case runs and nobody else uses that folder.
fn alone<T>(work: impl FnOnce(&Path) -> T) -> T {
    let _processors = PROCESSORS.write();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compat");
    fs::create_dir_all(&folder).unwrap();
    // Some test runners give each test a process of its own.
    let lock_file = File::create(folder.join("in-use")).unwrap();
    lock_file.lock().unwrap();
    work(&folder.canonicalize().unwrap())
}
