//! A local HTTP server that answers with the request that it got.

use hivemesh_e2e::harness::*;

pub struct WebServer {
    pub url: String,
    pub process: Process,
}

impl WebServer {
    /// It also serves the world's files under `/files/`.
    pub async fn start(world: &World) -> Self {
        let address = world.address().to_string();
        let script = source("e2e/servers/echo_http.py");
        let process = world.start(&address, world.command("python3", &[script.to_str().unwrap(), &address]));
        process.logs("listening").await;
        Self { url: format!("http://{address}:8080"), process }
    }
}
