//! What a newcomer relies on: the deployments and the manual.

mod deploy;
mod deploy_settings;
mod manual;
