//! Compiles the contract with protox, so that building needs no protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=hivemesh");
    let files = protox::compile(["hivemesh/v1/addon.proto", "hivemesh/v1/node.proto"], ["."])?;
    tonic_prost_build::configure().bytes(".").compile_fds(files)?;
    Ok(())
}
