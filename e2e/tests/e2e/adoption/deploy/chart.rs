//! The Helm chart, as `helm template` renders it.

use std::fs;
use std::net::TcpListener;

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use super::{Rewrites, assert_serves_only_the_key, elements, program, text, wait_for_ready_instances};

/// The objects of a release named `mesh`, in the namespace `tools`.
struct Release<'a> {
    world: &'a World,
    objects: Vec<Value>,
}

impl<'a> Release<'a> {
    async fn render(world: &'a World, values: Value) -> Self {
        world.write("values.json", values.to_string());
        let helm = async |words: &[&str]| {
            let mut helm = world.command(program("helm"), words);
            helm.arg(source("deploy/helm/hivemesh")).args(["--namespace=tools", "--values=values.json"]);
            run(helm, "").await.text().to_owned()
        };
        helm(&["lint", "--strict"]).await;
        let to_json =
            world.command(program("kubectl"), &["annotate", "--local", "-f-", "-ojson", "read=yes"]);
        let objects = run(to_json, &helm(&["template", "mesh"]).await).await;
        let objects =
            serde_json::Deserializer::from_str(objects.text()).into_iter().map(Result::unwrap).collect();
        Self { world, objects }
    }

    fn get(&self, kind: &str, name: &str) -> &Value {
        let found =
            self.objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("the chart has no {kind} named {name}"))
    }

    async fn decode(&self, secret: &Value) -> String {
        run(self.world.command("base64", &["-d"]), text(secret)).await.text().to_owned()
    }

    /// Does a kubelet's job: fills the volumes of a pod, and starts its container.
    async fn start(&self, workload: &Value, name: &str, ip: &str, mut rewrites: Rewrites) -> Process {
        let world = self.world;
        let pod = &workload["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        for volume in elements(&pod["volumes"]) {
            let folder = world.path(name).join(text(&volume["name"]));
            if let Some(secret) = volume["secret"]["secretName"].as_str() {
                for (file, content) in self.get("Secret", secret)["data"].as_object().unwrap() {
                    world.write(folder.join(file), self.decode(content).await);
                }
            } else if let Some(map) = volume["configMap"]["name"].as_str() {
                for (file, content) in self.get("ConfigMap", map)["data"].as_object().unwrap() {
                    world.write(folder.join(file), text(content));
                }
            } else if let Some(claim) = volume["persistentVolumeClaim"]["claimName"].as_str() {
                std::os::unix::fs::symlink(world.path(claim), folder).unwrap();
            }
        }
        for mount in elements(&container["volumeMounts"]) {
            let folder = world.path(name).join(text(&mount["name"]));
            fs::create_dir_all(&folder).unwrap();
            // This machine's /tmp stands for the pod's.
            if mount["mountPath"] != "/tmp" {
                rewrites.add(text(&mount["mountPath"]), folder.display());
            }
        }
        let variables: Vec<_> = elements(&container["env"])
            .map(|variable| match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some("status.podIP") => (text(&variable["name"]), ip),
                Some("metadata.name") => (text(&variable["name"]), name),
                _ => (text(&variable["name"]), text(&variable["value"])),
            })
            .collect();
        rewrites
            .0
            .splice(..0, variables.iter().map(|(name, value)| (format!("$({name})"), value.to_string())));
        let entrypoint = container.get("command").cloned().unwrap_or(json!(["hivemesh"]));
        let mut command = rewrites.command(world, elements(&entrypoint).chain(elements(&container["args"])));
        command.envs(variables);
        world.start(name, command)
    }

    /// Starts a Deployment's pods, and returns each with its URL once it passes its probes.
    async fn nodes(&self, name: &str, etcd: &Rewrites) -> Vec<(Process, String)> {
        let deployment = self.get("Deployment", name);
        let mut pods = Vec::new();
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        for number in 0..deployment["spec"]["replicas"].as_u64().unwrap() {
            let ip = self.world.address().to_string();
            let mut rewrites = etcd.clone();
            rewrites.add("0.0.0.0", &ip);
            let process = self.start(deployment, &format!("{name}-{number}"), &ip, rewrites).await;
            let at = |port| format!("{ip}:{port}");
            wait_for_probe(container, "readinessProbe", at).await;
            pods.push((process, wait_for_probe(container, "livenessProbe", at).await));
        }
        pods
    }

    /// Starts the bundled etcd, and returns where its members are. Their certificate is good for 127.0.0.1,
    /// so they differ by port.
    async fn etcd(&self) -> (Vec<Process>, Rewrites) {
        let set = self.get("StatefulSet", "mesh-etcd");
        let mut names = Rewrites::default();
        let mut members = Vec::new();
        let mut processes = Vec::new();
        for number in 0..set["spec"]["replicas"].as_u64().unwrap() {
            let name = format!("mesh-etcd-{number}");
            let mut own = Rewrites::default();
            let held = [2379, 2380, 2381].map(|port| {
                let free = TcpListener::bind("127.0.0.1:0").unwrap();
                names.add(format!("{name}.mesh-etcd.tools.svc:{port}"), free.local_addr().unwrap());
                own.add(format!("0.0.0.0:{port}"), free.local_addr().unwrap());
                free
            });
            members.push((name, own, held));
        }
        let mut listening = Vec::new();
        for (name, own, held) in members {
            drop(held);
            processes.push(self.start(set, &name, "", Rewrites([&names.0[..], &own.0].concat())).await);
            listening.push(own);
        }
        for own in listening {
            let at = |port| own.apply(&json!(format!("0.0.0.0:{port}")));
            wait_for_probe(&set["spec"]["template"]["spec"]["containers"][0], "readinessProbe", at).await;
        }
        (processes, names)
    }

    async fn key(&self) -> String {
        self.decode(&self.get("Secret", "mesh-admin")["data"]["key"]).await
    }
}

/// Waits for a probe to pass, and returns the URL of its port.
async fn wait_for_probe(container: &Value, probe: &str, at: impl Fn(u64) -> String) -> String {
    let get = &container[probe]["httpGet"];
    let port = elements(&container["ports"]).find(|port| port["name"] == get["port"]).unwrap();
    let client = Mcp::new(format!("http://{}", at(port["containerPort"].as_u64().unwrap())));
    let url = format!("{}{}", client.url, text(&get["path"]));
    eventually(&url, async || client.http.get(&url).send().await?.error_for_status()).await;
    client.url
}

#[tokio::test]
async fn the_default_release_starts_and_serves_only_its_key() {
    let world = World::default();
    let release = Release::render(&world, json!({})).await;
    let key = release.key().await;
    let (_etcd, members) = release.etcd().await;
    let fronts = release.nodes("mesh-front", &members).await;
    let mut hosts = release.nodes("mesh-host", &members).await;
    for (_, front) in &fronts {
        assert_eq!(
            elements(&wait_for_ready_instances(&world, front, &key, "toolbox", 2).await["nodes"]).count(),
            4
        );
        assert_serves_only_the_key(front, &key, "sha256").await;
    }
    assert!(hosts[0].0.stop().await.success());
    assert_serves_only_the_key(&fronts[0].1, &key, "sha256").await;
}

#[tokio::test]
async fn a_release_takes_an_external_etcd_rules_and_addons_from_a_volume() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let words = Manifest::new("acme.words", "native").with("command", json!(["${WORDS}"]));
    world.give("claimed", words.with("dependencies", json!(["toolbox"])));
    let values = json!({
        "etcd": {"endpoints": etcd.endpoints},
        "front": {"replicas": 1},
        "host": {"replicas": 1, "env": [{"name": "WORDS", "value": binary("examples/words")}]},
        "addons": {"volume": {"persistentVolumeClaim": {"claimName": "claimed"}}},
        "access": {"rules": "[[deny]]\naddon = \"toolbox\"\n"},
    });
    let release = Release::render(&world, values).await;
    assert!(release.objects.iter().all(|object| object["kind"] != "StatefulSet"));
    let key = release.key().await;
    let none = Rewrites::default();
    let fronts = release.nodes("mesh-front", &none).await;
    let _hosts = release.nodes("mesh-host", &none).await;
    let front = &fronts[0].1;
    for id in ["toolbox", "acme.words"] {
        wait_for_ready_instances(&world, front, &key, id, 1).await;
    }
    assert_serves_only_the_key(front, &key, "count_words").await;
    let tools = Mcp::new(format!("{front}/mcp")).with_token(&key).tools().await;
    assert!(!tools.contains(&"sha256".to_owned()), "{tools:?}");
}
