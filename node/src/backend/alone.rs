//! The mesh of an addon that is being verified: it has no other addon in it.

use async_trait::async_trait;
use hivemesh_addon_sdk::{Call, Error, Gateway, Mesh, Object, Reach, Reply, Result};

struct Alone;

pub fn alone() -> Mesh {
    Mesh::new(Alone)
}

#[async_trait]
impl Gateway for Alone {
    async fn invoke(&self, reach: Reach, call: Call) -> Result<Reply> {
        match reach {
            Reach::Shadowed | Reach::Tool(_) => Err(Error::new(format!(
                "it calls another addon's {:?}, and `verify` runs it alone; try it with `hivemesh dev`",
                call.name
            ))),
            Reach::Function | Reach::Value | Reach::DataSchema => Ok(Reply::Complete(Object::new())),
        }
    }
}
