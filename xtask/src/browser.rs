//! Chromium for the dashboard's test: the machine's own, or else Debian's, unpacked with its missing dependencies.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;

use crate::tools;

/// Leaves the npm `packages` in `destination`, and a script there named `chromium` that starts the browser.
pub fn install(destination: &Path, packages: &[&str]) -> Result<()> {
    tools::npm(destination, packages)?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let installed =
        std::env::split_paths(&path).map(|folder| folder.join("chromium")).find(|file| file.is_file());
    let script = match installed {
        Some(program) => format!("exec '{}' \"$@\"", program.display()),
        None => {
            let root = destination.join("debian");
            tools::with_missing_dependencies(&root, &["chromium", "chromium-common", "fonts-dejavu-core"])?;
            let root = root.display();
            let fonts = format!(
                "<fontconfig><dir>{root}/usr/share/fonts</dir><cachedir>{root}/cache</cachedir></fontconfig>"
            );
            fs::write(destination.join("debian/fonts.conf"), fonts)?;
            let libraries = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
            format!(
                "export LD_LIBRARY_PATH='{root}/{libraries}:{root}/usr/{libraries}:{root}/usr/{libraries}/pulseaudio'\n\
                 export FONTCONFIG_FILE='{root}/fonts.conf'\n\
                 exec '{root}/usr/lib/chromium/chromium' \"$@\""
            )
        }
    };
    fs::write(destination.join("chromium"), format!("#!/bin/sh\n{script}\n"))?;
    Ok(fs::set_permissions(destination.join("chromium"), fs::Permissions::from_mode(0o755))?)
}
