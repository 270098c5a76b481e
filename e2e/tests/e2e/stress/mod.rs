//! Many calls through servers that misbehave, and large messages in bounded memory.

mod cgroup;
mod client;
mod memory;
mod seeded;
mod transfer;

use hivemesh_e2e::harness::*;
use tokio::sync::Mutex;

const MODERN: &str = "2026-07-28";
const LEGACY: &str = "2025-11-25";

/// Each test here can keep a small machine busy, so they run one at a time.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

/// A script of `e2e/mocks` that is built on `serving.py`, and the revision that it speaks.
struct Mock {
    script: &'static str,
    revision: &'static str,
}

impl Mock {
    fn command_line(&self, world: &World, address: &str) -> [String; 6] {
        let python = tool("python/bin/python");
        let script = source("e2e/mocks").join(self.script);
        let journal = world.path("journal");
        let [python, script, journal] = [&python, &script, &journal].map(|path| path.to_str().unwrap());
        [python, "-B", script, journal, self.revision, address].map(String::from)
    }

    /// A bridge that starts it.
    fn stdio(&self, world: &World, id: &str) -> Manifest {
        Manifest::new(id, "mcp-bridge").with("command", self.command_line(world, "stdio").as_slice())
    }

    /// The running server, and a bridge to `path` on it.
    async fn http(&self, world: &World, id: &str, path: &str, env: &[(&str, &str)]) -> (Process, Manifest) {
        let host = world.address().to_string();
        let [program, arguments @ ..] = self.command_line(world, &host);
        let mut command = world.command(program, &[]);
        command.args(arguments).envs(env.iter().copied());
        let server = world.start(id, command);
        server.logs("listening").await;
        (server, Manifest::new(id, "mcp-bridge").with("url", format!("http://{host}:8000{path}")))
    }
}
