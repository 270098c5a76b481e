//! The README and the pages in `docs/`, checked against the product.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use hivemesh_e2e::harness::*;
use serde_json::json;

struct Page {
    path: PathBuf,
    /// The language and text of each fenced block.
    blocks: Vec<(String, String)>,
    /// The lines outside them.
    prose: Vec<String>,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let mut blocks: Vec<(String, String)> = Vec::new();
        let mut prose = Vec::new();
        let mut is_inside = false;
        for line in fs::read_to_string(&path).unwrap().lines() {
            if let Some(language) = line.trim().strip_prefix("```") {
                is_inside = !is_inside;
                if is_inside {
                    blocks.push((language.to_owned(), String::new()));
                }
            } else if is_inside {
                blocks.last_mut().unwrap().1 += &format!("{line}\n");
            } else {
                prose.push(line.to_owned());
            }
        }
        Self { path, blocks, prose }
    }

    fn all() -> Vec<Self> {
        let docs = fs::read_dir(source("docs")).unwrap().map(|entry| entry.unwrap().path());
        let pages = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
        pages.chain([source("README.md")]).map(Self::read).collect()
    }

    fn blocks_in(&self, language: &str) -> impl Iterator<Item = &str> {
        self.blocks
            .iter()
            .filter(move |(block_language, _)| block_language == language)
            .map(|(_, text)| text.as_str())
    }

    fn shell_lines(&self) -> Vec<String> {
        let script = self.blocks_in("sh").collect::<String>().replace("\\\n", "");
        script.lines().map(|line| line.replace("cargo run --release --", "hivemesh")).collect()
    }

    fn anchors(&self) -> impl Iterator<Item = String> {
        self.prose.iter().filter(|line| line.starts_with('#')).map(|heading| {
            let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
        })
    }
}

/// Each piece of `text` that follows `open`, up to the first of `close`.
fn between<'a>(text: &'a str, open: &'a str, close: &'a [char]) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).filter_map(move |rest| rest.split(close).next())
}

fn flags(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '-')
        .filter(|word| word.starts_with("--") && word.len() > 2)
}

/// The block as a whole manifest, if it is a manifest or a `[[tools]]` entry.
fn manifest(block: &str) -> Option<String> {
    if block.starts_with("[[tools]]") {
        return Some(format!("id = \"example\"\ntype = \"external\"\n{block}"));
    }
    let mut top = block.lines().take_while(|line| !line.starts_with('['));
    top.any(|line| line.starts_with("id ")).then(|| block.to_owned())
}

/// The hosts that an example names are not ours to contact, so addresses of the test's own take their place.
fn with_local_hosts(world: &World, block: &str) -> String {
    let named = between(block, "://", &['/', '"']).fold(block.to_owned(), |text, host| {
        text.replace(&format!("://{host}"), &format!("://{}:9", world.address()))
    });
    named.replace("\"127.0.0.1:", &format!("\"{}:", world.address()))
}

async fn wait_for_success(url: String) {
    let client = Mcp::new(url);
    eventually(&client.url, async || client.http.get(&client.url).send().await?.error_for_status()).await;
}

#[test]
fn every_relative_link_resolves() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in between(&page.prose.join("\n"), "](", &[')']).filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            if !path.exists()
                || !(anchor.is_empty() || Page::read(path).anchors().any(|heading| heading == anchor))
            {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[tokio::test]
async fn every_flag_of_serve_is_on_the_configuration_page() {
    let help = World::default().hivemesh(&["serve", "--help"]).await;
    let page = fs::read_to_string(source("docs/configuration.md")).unwrap();
    let missing: Vec<_> = flags(help.text())
        .filter(|flag| *flag != "--help" && flags(&page).all(|documented| documented != *flag))
        .collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[tokio::test]
async fn every_command_line_has_a_real_subcommand_and_real_flags() {
    let world = World::default();
    let mut helps = BTreeMap::new();
    let mut wrong = Vec::new();
    for page in Page::all() {
        let spans = page.prose.iter().flat_map(|line| line.split('`').skip(1).step_by(2).map(String::from));
        for line in page.shell_lines().into_iter().chain(spans) {
            let uncommented =
                format!(" {}", line.split(" #").next().unwrap()).replace("/hivemesh ", " hivemesh ");
            for command in between(&uncommented, " hivemesh ", &['|', '&', ';', '\'']) {
                let name = command.split(' ').next().unwrap().to_owned();
                // Anything else is a placeholder, or the word as another program's argument.
                if name.is_empty() || !name.chars().all(|c| c.is_ascii_lowercase()) {
                    continue;
                }
                if !helps.contains_key(&name) {
                    helps.insert(name.clone(), world.hivemesh(&[&name, "--help"]).await);
                }
                let help = &helps[&name];
                if help.code != Some(0)
                    || flags(command).any(|flag| flags(&help.stdout).all(|known| known != flag))
                {
                    wrong.push(format!("{}: {line}", page.path.display()));
                }
            }
        }
    }
    assert!(wrong.is_empty() && helps.contains_key("serve"), "{wrong:#?}");
}

#[tokio::test]
async fn every_manifest_passes_check() {
    for page in Page::all() {
        for block in page.blocks_in("toml").filter_map(manifest) {
            let world = World::default();
            let file = world.write("addons/example/addon.toml", with_local_hosts(&world, &block));
            let dependencies = between(&block, "\ndependencies = ", &[']']);
            for id in dependencies.flat_map(|list| list.split('"').skip(1).step_by(2)) {
                world.give("addons", Manifest::new(id, "native").with("command", json!(["true"])));
            }
            for name in between(&block, "\nopenapi = \"", &['"']) {
                let document = tool("npm/node_modules/@octokit/openapi/generated").join(name);
                symlink(document, file.with_file_name(name)).unwrap();
            }
            let mut check = world.command(binary("hivemesh"), &["check", "--json", "addons"]);
            check.envs(
                between(&block, "${", &['}'])
                    .filter(|variable| !variable.contains(':'))
                    .map(|variable| (variable, "value")),
            );
            let mut problems = run(check, "").await.json()["problems"].as_array().unwrap().clone();
            // Examples name programs that only their readers have.
            problems.retain(|problem| !problem["message"].as_str().unwrap().starts_with("the program "));
            assert!(problems.is_empty(), "{}\n{block}\n{problems:#?}", page.path.display());
        }
    }
}

#[tokio::test]
async fn a_node_starts_with_every_other_toml_block_as_its_config_or_access_file() {
    let pages = Page::all();
    let unit = fs::read_to_string(source("deploy/systemd/config.toml")).unwrap();
    let blocks =
        pages.iter().flat_map(|page| page.blocks_in("toml")).filter(|block| manifest(block).is_none());
    for block in blocks.chain([unit.as_str()]) {
        eprintln!("{block}");
        let world = World::default();
        world.write("example.toml", with_local_hosts(&world, block));
        fs::create_dir(world.path("addons")).unwrap();
        world.hivemesh(&["certs", "certs"]).await.text();
        let is_access = block.lines().any(|line| line.starts_with('['));
        let flag = if is_access { "--access" } else { "--config" };
        let serve =
            world.command(binary("hivemesh"), &["serve", flag, "example.toml", "--mesh-certs=certs/node"]);
        let node = world.node_from("node", serve);
        wait_for_success(format!("{}/healthz", node.url)).await;
    }
}

#[tokio::test]
async fn the_commands_in_the_readme_run() {
    let world = World::default();
    let readme = Page::read(source("README.md"));
    symlink(source("addons"), world.path("addons")).unwrap();
    // `npx` finds the servers that the tests have fetched, and asks no registry.
    symlink(tool("npm/node_modules"), world.path("node_modules")).unwrap();
    world.write(".npmrc", "offline=true\n");
    for (number, block) in readme.blocks_in("toml").filter_map(manifest).enumerate() {
        world.write(format!("FOLDER/{number}.toml"), block);
    }
    let mut address = world.address();
    let mut nodes = Vec::new();
    for line in readme.shell_lines().iter().filter_map(|line| line.strip_prefix("hivemesh ")) {
        let is_node = line.starts_with("serve");
        if is_node {
            address = world.address();
        }
        let mut command = world.command("sh", &["-c", &format!("exec \"$0\" {line}")]);
        command.arg(binary("hivemesh")).envs([
            ("HIVEMESH_LISTEN", format!("{address}:7700")),
            ("HIVEMESH_MESH_LISTEN", format!("{address}:7701")),
            ("HIVEMESH_URL", format!("http://{address}:7700")),
        ]);
        if is_node {
            let process = world.start(&format!("node-{}", nodes.len()), command);
            nodes.push(process);
            let client = Mcp::new(format!("http://{address}:7700/api/status"));
            eventually(&format!("every addon of `{line}` is ready"), async || {
                let status = async { client.http.get(&client.url).send().await?.json().await };
                such_that(status.await.unwrap_or(json!({})), |status| {
                    let addons = status["addons"].as_array();
                    addons.is_some_and(|all| {
                        !all.is_empty() && all.iter().all(|addon| addon["state"] == "ready")
                    })
                })
            })
            .await;
        } else {
            run(command, "").await.text();
        }
    }
    assert!(!nodes.is_empty());
}
