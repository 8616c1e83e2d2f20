//! Takes release 0.1 from git history, and builds its worker and its examples.
//!
//! Each of the two is a small generated package under `target/tmp/release-0.1/`. They build into
//! the workspace's own target directory, where Cargo reuses every dependency that has the same
//! version and features. Nothing of the workspace is overwritten: Cargo tells libraries apart by
//! their paths, and the programs' names end in `-0-1`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde::Deserialize;

const COMMIT: &str = "46bd7bbb159ee6a95706853fc1327809277570eb";

/// Release 0.1, unpacked and built.
pub(crate) struct OldRelease {
    /// The root of its source tree.
    pub(crate) source: PathBuf,
    /// Its `worker`, built with its own library and its own `Cargo.lock`.
    pub(crate) worker: Build,
    /// Its examples, built with today's library, or the compiler's errors.
    pub(crate) examples: Result<Build, String>,
}

/// Every library and program that went into a build, or came out of it.
pub(crate) struct Build(Vec<Artifact>);

/// A `compiler-artifact` message from Cargo.
#[derive(Deserialize)]
struct Artifact {
    package_id: String,
    manifest_path: PathBuf,
    executable: Option<PathBuf>,
}

impl Build {
    pub(crate) fn programs(&self) -> Vec<&Path> {
        self.0.iter().filter_map(|artifact| artifact.executable.as_deref()).collect()
    }

    /// The folders of the packages that do not come from a registry.
    pub(crate) fn local_packages(&self) -> Vec<&Path> {
        let local = self.0.iter().filter(|artifact| artifact.package_id.starts_with("path+"));
        local.map(|artifact| artifact.manifest_path.parent().unwrap()).collect()
    }
}

/// The first call does all the compiling while the others wait, so no test runs beside a compiler.
pub(crate) fn old_release() -> &'static OldRelease {
    static RELEASE: LazyLock<Result<OldRelease, String>> = LazyLock::new(prepare);
    RELEASE.as_ref().unwrap_or_else(|error| panic!("{error}"))
}

/// The root of today's source tree.
pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn prepare() -> Result<OldRelease, String> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("release-0.1");
    fs::create_dir_all(&folder).unwrap();
    // Some test runners give each test a process of its own.
    let lock_file = File::create(folder.join("in-use")).unwrap();
    lock_file.lock().unwrap();

    let source = unpack(&folder)?;
    let worker = build(&folder.join("worker"), &source, &worker_targets(&source))?;
    let examples = build(&folder.join("examples"), repository(), &example_targets(&source));
    Ok(OldRelease { source, worker, examples })
}

fn unpack(folder: &Path) -> Result<PathBuf, String> {
    let archive = folder.join("source.tar");
    let mut git = Command::new("git");
    git.current_dir(repository()).args(["archive", COMMIT, "--output"]).arg(&archive);
    run(&mut git).map_err(|error| {
        format!(
            "these tests build release 0.1 from commit {COMMIT}, and git cannot read it. In a \
             shallow clone, run `git fetch --unshallow`. Outside a clone, install git and clone \
             the repository with its history.\n{error}"
        )
    })?;

    let source = folder.join(COMMIT);
    if !source.exists() {
        // Renamed once it is complete, so that an interrupted run leaves no partial tree in use.
        let partial = folder.join("partial");
        fs::create_dir_all(&partial).unwrap();
        run(Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(&partial))?;
        fs::rename(partial, &source).unwrap();
    }
    Ok(source)
}

/// The end of a manifest, from within its `[dependencies]`.
fn worker_targets(source: &Path) -> String {
    program(&source.join("tests/src/bin/worker.rs"))
}

/// The end of a manifest, from within its `[dependencies]`: those that the examples had in 0.1.
fn example_targets(source: &Path) -> String {
    let demo = source.join("examples/demo.rs");
    let mut targets = format!(
        r#"
        anyhow = "1"
        fastrand = "2.5"
        redis = {{ version = "1.8.6", default-features = false }}
        signal-hook = "0.4"

        [lib]
        name = "demo"
        path = {demo:?}
        "#
    );
    for entry in fs::read_dir(source.join("examples")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "rs") && path != demo {
            targets += &program(&path);
        }
    }
    targets
}

fn program(path: &Path) -> String {
    let name = path.file_stem().unwrap().display();
    format!("[[bin]]\nname = \"{name}-0-1\"\npath = {path:?}\n")
}

/// Builds `targets` as a package in `folder`, with the library and the locked versions of `tree`.
fn build(folder: &Path, tree: &Path, targets: &str) -> Result<Build, String> {
    let name = folder.file_name().unwrap().display();
    let library = tree.join("lock");
    let manifest = format!(
        r#"
        [workspace]

        [package]
        name = "{name}-0-1"
        edition = "2024"

        # As in the workspace, or Cargo could reuse none of its dependencies.
        [profile.dev]
        debug = "line-tables-only"

        [dependencies]
        redis-synchronized = {{ path = {library:?} }}
        {targets}"#
    );
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    // Cargo keeps these versions. `--locked` would forbid it to drop the ones that are not needed.
    fs::copy(tree.join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();

    let target_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(folder).args(["build", "--bins", "--message-format=json-render-diagnostics"]);
    let messages = run(cargo.arg("--target-dir").arg(target_dir))?;
    let artifacts = messages.lines().filter(|line| line.contains(r#""compiler-artifact""#));
    Ok(Build(artifacts.map(|line| serde_json::from_str(line).unwrap()).collect()))
}

/// The command's output, or else its errors.
fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8(output.stdout).unwrap())
}
