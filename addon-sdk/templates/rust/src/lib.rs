//! A hivemesh addon. `main.rs` serves it as a process, and a node can also link this crate in.

use hivemesh_addon_sdk::{Call, Error, Host, Level, Result, addon};
use schemars::JsonSchema;
use serde::Deserialize;

#[cfg(test)]
mod tests;

#[derive(Default)]
pub struct Greeter {
    config: Config,
}

/// The `[config]` table of `addon.toml`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    greeting: String,
}

impl Default for Config {
    fn default() -> Self {
        Self { greeting: "Hello".to_owned() }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Person {
    /// Who to greet.
    name: String,
}

#[addon("my-addon")]
impl Greeter {
    async fn initialize(&mut self, host: Host) -> Result<()> {
        self.config = host.config()?;
        Ok(())
    }

    /// Greet someone by name.
    #[tool(read_only)]
    async fn hello(&self, person: Person, call: &Call) -> Result<String> {
        if person.name.trim().is_empty() {
            return Err(Error::new("`name` is empty"));
        }
        call.log(Level::Debug, "greeting someone");
        Ok(format!("{}, {}!", self.config.greeting, person.name))
    }
}
