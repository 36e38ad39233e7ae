//! Compiles the preloaded library, which the binary embeds so that it installs as one file.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=preload");
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args([
            "preload/lib.rs",
            "--crate-name=wavesim",
            "--crate-type=cdylib",
        ])
        .args(["--edition=2024", "-Copt-level=2", "-Cpanic=abort", "-Clto"])
        .args(["-Cforce-unwind-tables", "-Cstrip=debuginfo", "--target"])
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join("libwavesim.so"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status().expect("rustc starts");
    assert!(status.success(), "the preloaded library does not compile");
}
