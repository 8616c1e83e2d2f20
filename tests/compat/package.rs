//! Builds a generated package with the dependencies that the workspace has already built.
//!
//! Cargo reuses a dependency only if its version, features and profile are the same, and the features
//! are those that all members of the workspace ask for together. So the package is built as one more
//! member of a mirror of the workspace: a folder with copies of `Cargo.toml` and `Cargo.lock`, and
//! links to the members. Its programs are example targets, since only then do the features of the
//! members' dev-dependencies count, as they do in `cargo test`.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde::Deserialize;

/// Every library and program that went into a build, or came out of it.
pub(crate) struct Build(Vec<Artifact>);

/// A `compiler-artifact` message from Cargo.
#[derive(Deserialize)]
struct Artifact {
    package_id: String,
    manifest_path: PathBuf,
    target: Target,
    executable: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
}

impl Build {
    pub(crate) fn programs(&self) -> Vec<&Path> {
        self.0.iter().filter_map(|artifact| artifact.executable.as_deref()).collect()
    }

    pub(crate) fn count_examples(&self) -> usize {
        self.0.iter().filter(|artifact| artifact.target.kind == ["example"]).count()
    }

    /// The folders of the packages that do not come from a registry, with links resolved.
    pub(crate) fn local_packages(&self) -> Vec<PathBuf> {
        let local = self.0.iter().filter(|artifact| artifact.package_id.starts_with("path+"));
        local.map(|it| it.manifest_path.parent().unwrap().canonicalize().unwrap()).collect()
    }
}

/// The root of today's source tree.
pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Builds the example targets whose names start with `name`, in a new mirror in `parent`.
///
/// `sections` are the package's dependencies and targets. The error has the compiler's messages.
pub(crate) fn build(parent: &Path, name: &str, sections: &str) -> Result<Build, String> {
    let mirror = parent.join(name);
    link_members(&mirror);
    let workspace = fs::read_to_string(repository().join("Cargo.toml")).unwrap();
    let dev_dependencies = dev_dependencies();
    let manifest = format!(
        r#"{workspace}
        [package]
        name = "{name}"
        edition = "2024"
        # The folders `examples` and `tests` are other members'.
        autoexamples = false
        autotests = false

        [dev-dependencies]
        {dev_dependencies}

        {sections}"#
    );
    fs::write(mirror.join("Cargo.toml"), manifest).unwrap();
    // Cargo keeps these versions. `--locked` would forbid it to add the new package.
    fs::copy(repository().join("Cargo.lock"), mirror.join("Cargo.lock")).unwrap();

    let target_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository());
    // Cargo has set these for this test. The build script of `ring` runs again whenever they change,
    // and all that depends on it is then built again, both here and in the next `cargo test`.
    for (variable, _) in env::vars_os() {
        let text = variable.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(variable);
        }
    }
    // The selection and the profile of `scripts/test`.
    cargo.args(["build", "--workspace", "--all-features", "--profile=test"]);
    cargo.args(["--example", &format!("{name}*"), "--message-format=json-render-diagnostics"]);
    cargo.arg("--manifest-path").arg(mirror.join("Cargo.toml"));
    let messages = run(cargo.arg("--target-dir").arg(target_dir))?;
    let artifacts = messages.lines().filter(|line| line.contains(r#""compiler-artifact""#));
    Ok(Build(artifacts.map(|line| serde_json::from_str(line).unwrap()).collect()))
}

/// The lines for the dev-dependencies that this test's package has from the registry.
///
/// Cargo gives a macro's dependency debug information only if the same build also uses it outside of
/// macros, as these do `proc-macro2`. Without them every macro would differ, and so all that uses one.
fn dev_dependencies() -> String {
    let manifest = fs::read_to_string(env!("CARGO_MANIFEST_PATH")).unwrap();
    let section = manifest.lines().skip_while(|line| *line != "[dev-dependencies]").skip(1);
    let lines = section.take_while(|line| !line.starts_with('['));
    lines.filter(|line| !line.contains("path = ")).collect::<Vec<_>>().join("\n")
}

/// Makes `mirror` anew, with a link to each top folder of the repository that is a package.
fn link_members(mirror: &Path) {
    if mirror.exists() {
        fs::remove_dir_all(mirror).unwrap();
    }
    fs::create_dir(mirror).unwrap();
    for entry in fs::read_dir(repository()).unwrap() {
        let entry = entry.unwrap();
        if entry.path().join("Cargo.toml").exists() {
            symlink(entry.path(), mirror.join(entry.file_name())).unwrap();
        }
    }
}

/// The command's output, or else its errors.
pub(crate) fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8(output.stdout).unwrap())
}
