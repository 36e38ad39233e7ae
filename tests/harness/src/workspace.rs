//! Where things are, and the variables that steer a test run.

use std::collections::HashSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

/// The top of the repository.
pub fn root() -> &'static Path {
    let harness = Path::new(env!("CARGO_MANIFEST_DIR"));
    harness
        .ancestors()
        .nth(2)
        .expect("the harness is in tests/harness")
}

/// The folder that `scripts/setup` fills, after running it.
pub fn toolchain() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        prepare(&mut Command::new(root().join("scripts/setup")));
        root()
            .join(".toolchain")
            .canonicalize()
            .expect("scripts/setup makes .toolchain")
    })
}

/// The target that scenarios run on: `WAVESTUB_GPU`, or gfx90a.
pub fn gpu() -> String {
    env::var("WAVESTUB_GPU").unwrap_or_else(|_| "gfx90a".into())
}

/// The runtime that samples link unless they name one: `WAVESTUB_ROCM`, or 6.3.3.
pub fn rocm() -> String {
    env::var("WAVESTUB_ROCM").unwrap_or_else(|_| "6.3.3".into())
}

/// A sample's exit status, as a shell gives it, once its runtime has heard of a fatal GPU exception.
/// HIP 6 aborts. HIP 7 returns an error, at which the samples exit.
pub fn status_after_fault() -> i32 {
    if rocm() == "7" { 2 } else { 128 + 6 }
}

/// What a sample's standard error then shows of a memory violation.
pub fn words_after_fault() -> &'static str {
    if rocm() == "7" {
        "an illegal memory access"
    } else {
        "Memory access fault by GPU"
    }
}

/// The lanes in a wave of a sample compiled for [`gpu`], as in `scripts/hipcc.h`.
pub fn wave_size() -> usize {
    if gpu().starts_with("gfx9") { 64 } else { 32 }
}

/// Whether [`gpu`] can stop a wave right after a memory access.
pub fn has_precise_memory() -> bool {
    ["gfx90a", "gfx942", "gfx950"].contains(&gpu().as_str())
}

/// Whether the long forms of tests are wanted: `WAVESTUB_LONG=1`.
pub fn long() -> bool {
    env::var_os("WAVESTUB_LONG").is_some_and(|value| value == "1")
}

/// Cargo's folder for the running test's profile, such as `target/debug`.
pub(crate) fn build_folder() -> PathBuf {
    let test = env::current_exe().expect("the test has a path");
    test.ancestors()
        .nth(2)
        .expect("tests are in PROFILE/deps")
        .into()
}

/// The path of an up-to-date `wavestub` or `wavesim`.
///
/// Cargo builds only the tested package's binary, so the other is built here, unless
/// `WAVESTUB_BUILT` says that both are fresh.
pub fn binary(name: &str) -> PathBuf {
    static BUILT: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);
    let folder = build_folder();
    let fresh = env::var_os("WAVESTUB_BUILT").is_some()
        || env::var("CARGO_PKG_NAME").is_ok_and(|tested| tested == name);
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if !fresh && !built.contains(name) {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .current_dir(root())
            .args(["build", "--package", name, "--bin", name]);
        prepare(cargo.args(folder.ends_with("release").then_some("--release")));
        built.insert(name.into());
    }
    folder.join(name)
}

/// Runs a step that may download or compile, and so has no time limit.
pub(crate) fn prepare(command: &mut Command) {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{errors}");
}
