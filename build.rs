//! Compiles the recorder, which the daemon embeds so that it installs as one file.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=recorder");
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let compile = |source: &str, name: &str, flags: &[&str]| {
        let mut rustc = Command::new(variable("RUSTC"));
        rustc
            .args([source, "--crate-name", name, "--edition=2024"])
            .args(["-Copt-level=2", "-Cpanic=abort", "-Cforce-unwind-tables"])
            .args(["-Cforce-frame-pointers", "--target"])
            .arg(variable("TARGET"))
            .args(["--out-dir".into(), variable("OUT_DIR")])
            .args(["-L".into(), variable("OUT_DIR")])
            .args(flags);
        if let Ok(linker) = env::var("RUSTC_LINKER") {
            rustc.arg(format!("-Clinker={linker}"));
        }
        let status = rustc.status().expect("rustc starts");
        assert!(status.success(), "{name} does not compile");
    };
    compile(
        "recorder/log/src/lib.rs",
        "wavestub_log",
        &["--crate-type=rlib"],
    );
    compile(
        "recorder/src/lib.rs",
        "recorder",
        &[
            "--crate-type=cdylib",
            "--extern=wavestub_log",
            "-Clto",
            "-Cstrip=debuginfo",
            // HIP's table points into it, also after the runtime has unloaded its tools.
            "-Clink-arg=-Wl,-z,nodelete",
        ],
    );
}
