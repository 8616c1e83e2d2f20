//! Copies each Rust block of the page on batch jobs to a file, so that a test can run it as it is printed.

use std::{env, fs, io};

const PAGE: &str = "../docs/batch.md";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={PAGE}");
    let (page, out) = (fs::read_to_string(PAGE)?, env::var("OUT_DIR").expect("cargo sets it"));
    let blocks = page.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next());
    let blocks = Vec::from_iter(blocks);
    println!("cargo::rustc-env=RECIPES={}", blocks.len());
    for (number, block) in blocks.into_iter().enumerate() {
        fs::write(format!("{out}/recipe{number}.rs"), block)?;
    }
    Ok(())
}
