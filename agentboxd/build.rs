//! Builds the gate. Cargo cannot link one program of a package statically, so rustc is run here.

use std::{env, error::Error, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=gate");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc
        .args(["gate/main.rs", "--crate-name=gate", "--edition=2024", "--cap-lints=allow"])
        .args(["-Ctarget-feature=+crt-static", "-Crelocation-model=static", "-Cpanic=abort"])
        .args(["-Copt-level=s", "-Clto", "-Cstrip=symbols"])
        .args(["--target", &env::var("TARGET")?, "--out-dir", &env::var("OUT_DIR")?]);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    if !rustc.status()?.success() {
        return Err("the gate did not build; it needs the static C library (libc.a)".into());
    }
    Ok(())
}
