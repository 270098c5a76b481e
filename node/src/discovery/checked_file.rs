//! What a scan keeps of one file: its offerings and problems after the static checks, and none of its text.

use std::sync::Arc;

use hivemesh_addon_sdk::AddonId;

use super::inputs::Inputs;
use super::locate::ManifestFile;
use super::parse::{ParsedAddon, ParsedFile, ParsedItem};
use super::{BackendCheck, ManifestLocation, Offering, Problem};
use crate::manifest::{self, Flaw, Manifest, Severity};

pub struct CheckedFile {
    pub file: ManifestFile,
    pub addons: Vec<CheckedAddon>,
    pub problems: Vec<Arc<Problem>>,
    /// It has a manifest whose addon is not known.
    pub is_unreadable: bool,
    pub unreadable_ids: Vec<AddonId>,
    /// Of a server list, the names that it decides on. While it cannot be read, it keeps those that it had.
    pub entry_names: Vec<String>,
    inputs: Inputs,
}

pub struct CheckedAddon {
    pub offering: Arc<Offering>,
    pub location: Arc<ManifestLocation>,
    /// Its name in a server list.
    pub entry_name: Option<String>,
    /// What the static checks were given, and what they found.
    manifest: Option<Arc<Manifest>>,
    flaw: Option<Flaw>,
}

impl CheckedFile {
    pub fn new(file: ManifestFile, parsed: ParsedFile, backend_check: BackendCheck) -> Self {
        let addons = Vec::with_capacity(parsed.items.len());
        let mut checked = Self {
            file,
            addons,
            problems: Vec::new(),
            is_unreadable: false,
            unreadable_ids: parsed.unreadable_ids,
            entry_names: parsed.entry_names,
            inputs: parsed.inputs,
        };
        for item in parsed.items {
            checked.is_unreadable |= matches!(item, ParsedItem::Unreadable(_));
            match item {
                ParsedItem::Addon(addon) => checked.add(*addon, backend_check),
                ParsedItem::Unreadable(problems) | ParsedItem::Skipped(problems) => {
                    checked.problems.extend(problems.into_iter().map(Arc::new));
                }
            }
        }
        checked
    }

    /// Whether parsing and checking the file again would give the same.
    /// The checks are repeated, because a missing program can be installed without any manifest changing.
    pub fn is_current(&self, backend_check: BackendCheck) -> bool {
        let has_same_flaw =
            |addon: &CheckedAddon| find_flaw(addon.manifest.as_deref(), backend_check) == addon.flaw;
        self.inputs.are_unchanged() && self.addons.iter().all(has_same_flaw)
    }

    pub fn ids(&self) -> impl Iterator<Item = &AddonId> {
        self.addons.iter().map(|addon| &addon.offering.identity.id)
    }

    pub fn locations(&self) -> impl Iterator<Item = &Arc<ManifestLocation>> {
        self.addons.iter().map(|addon| &addon.location)
    }

    fn add(&mut self, addon: ParsedAddon, backend_check: BackendCheck) {
        let mut problems = addon.problems.clone();
        let flaw = find_flaw(addon.manifest.as_deref(), backend_check);
        if let Some(flaw) = flaw.clone() {
            problems.push(manifest::Problem {
                severity: flaw.severity,
                line: addon.location.line_of(flaw.key).unwrap_or(1),
                message: flaw.message,
                hint: flaw.hint,
            });
        }
        let manifest = match problems.iter().find(|problem| problem.severity == Severity::Error) {
            Some(error) => Err(public_reason(error, &addon, &self.file)),
            None => addon.manifest.clone().ok_or_else(String::new),
        };
        for problem in problems {
            let problem = Problem { addon: Some(addon.identity.id.clone()), ..addon.origin.locate(problem) };
            self.problems.push(Arc::new(problem));
        }
        self.addons.push(CheckedAddon {
            offering: Arc::new(Offering {
                identity: addon.identity,
                file: Some(self.file.name.clone()),
                manifest,
                path: Some(self.file.path.clone()),
                restriction: addon.restriction,
            }),
            entry_name: addon.entry_name,
            location: Arc::new(addon.location),
            manifest: addon.manifest,
            flaw,
        });
    }
}

fn find_flaw(manifest: Option<&Manifest>, backend_check: BackendCheck) -> Option<Flaw> {
    let manifest = manifest?;
    manifest.flaw().or_else(|| backend_check(manifest)).filter(|flaw| !manifest.is_assumed(flaw.key))
}

/// An error as the registry may store it: without the manifest's private text or this node's folders.
fn public_reason(error: &manifest::Problem, addon: &ParsedAddon, file: &ManifestFile) -> String {
    let redacted = manifest::Problem {
        message: addon.private_text.redact(&error.message),
        hint: addon.private_text.redact(&error.hint),
        ..*error
    };
    Problem { file: file.name.clone().into(), ..addon.origin.locate(redacted) }.to_string()
}
