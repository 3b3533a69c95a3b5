//! Which crates and modules may use which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use proc_macro2::{TokenStream, TokenTree};
use serde::Deserialize;
use serde_json::Value;

use super::checkout::{is_one_of, product_files, read, root, without_test_items};

const CLIENT_LIBRARIES: [&str; 5] = ["rdkafka", "sqlx", "lapin", "reqwest", "hyper"];
const WITHOUT_CLIENTS: [&str; 2] = ["deltafan-debezium", "deltafan-engine"];

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    manifest_path: PathBuf,
    /// An empty list if it is never published.
    publish: Option<Vec<String>>,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    req: String,
    /// `dev`, `build`, or nothing for a normal one.
    kind: Option<String>,
    /// Set if it is one of ours.
    path: Option<PathBuf>,
}

impl Package {
    fn is_sink(&self) -> bool {
        self.manifest_path.starts_with(root().join("sinks")) && self.name != "deltafan-core"
    }

    /// Our crates that it is built with.
    fn inner_dependencies(&self) -> impl Iterator<Item = &Dependency> {
        self.dependencies.iter().filter(|it| it.path.is_some() && it.kind.as_deref() != Some("dev"))
    }
}

fn cargo(arguments: &str) -> String {
    let output = Command::new(env!("CARGO")).args(arguments.split(' ')).arg("--frozen").current_dir(root()).output();
    let output = output.unwrap();
    assert!(output.status.success(), "cargo {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The workspace's crates, but for the benchmarks and the test kit.
fn product_crates() -> Vec<Package> {
    let mut metadata: Value = serde_json::from_str(&cargo("metadata --no-deps --format-version 1")).unwrap();
    let packages: Vec<Package> = serde_json::from_value(metadata["packages"].take()).unwrap();
    packages.into_iter().filter(|package| package.publish.is_none()).collect()
}

/// The crates that a package reaches, at any depth, through dependencies of these kinds.
fn reached_from(package: &str, kinds: &str) -> BTreeSet<String> {
    let tree = cargo(&format!("tree --package {package} --edges {kinds} --all-features --prefix none"));
    let names: BTreeSet<_> = tree.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect();
    assert!(names.contains("deltafan-core"), "{tree}");
    names
}

#[test]
fn each_crate_uses_only_the_layers_below_it() {
    let crates = product_crates();
    assert!(crates.iter().any(Package::is_sink));
    for package in crates.iter().filter(|package| package.name != "deltafan") {
        let allowed: &[&str] = match package.name.as_str() {
            "deltafan-core" => &[],
            "deltafan-http" | "deltafan-debezium" => &["deltafan-core"],
            "deltafan-engine" => &["deltafan-core", "deltafan-debezium"],
            "deltafan-kafka" => &["deltafan-core", "deltafan-engine"],
            _ if package.is_sink() => &["deltafan-core", "deltafan-http"],
            name => panic!("{name} has no layer; say here which crates it may use"),
        };
        for Dependency { name, .. } in package.inner_dependencies() {
            assert!(allowed.contains(&name.as_str()), "{} uses {name}, but may use only {allowed:?}", package.name);
        }
    }
}

#[test]
fn the_engine_and_the_decoder_have_no_client_library() {
    for package in WITHOUT_CLIENTS {
        for name in reached_from(package, "normal,build") {
            // As `rdkafka-sys` and `sqlx-core`.
            let family = name.split('-').next().unwrap();
            assert!(!CLIENT_LIBRARIES.contains(&family), "{package} depends on {name}");
        }
    }
}

#[test]
fn a_change_to_a_sink_rebuilds_neither_the_engine_nor_the_decoder_nor_their_tests() {
    let sinks: BTreeSet<_> = product_crates().into_iter().filter(Package::is_sink).map(|sink| sink.name).collect();
    for package in WITHOUT_CLIENTS {
        let reached = &reached_from(package, "normal,build,dev") & &sinks;
        assert!(reached.is_empty(), "{package} depends on {reached:?}");
    }
}

#[test]
fn the_inner_crates_are_pinned_to_one_version() {
    for package in product_crates() {
        for Dependency { name, req, .. } in package.inner_dependencies() {
            assert_eq!(*req, format!("={}", package.version), "{}'s dependency on {name}", package.name);
        }
    }
}

/// Calls `visit` with each token of a file that is not for tests, and the tokens that follow it in its group.
fn walk(tokens: TokenStream, visit: &mut impl FnMut(&[TokenTree])) {
    let tokens = without_test_items(tokens);
    for (index, token) in tokens.iter().enumerate() {
        visit(&tokens[index..]);
        if let TokenTree::Group(group) = token {
            walk(group.stream(), visit);
        }
    }
}

/// A file's module, from the crate's root.
fn module_path(file: &Path) -> Vec<String> {
    let path = file.strip_prefix(root().join("src")).unwrap().with_extension("");
    path.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod").collect()
}

/// The names in the crate's root that a file's paths go through, whether by `crate::` or by enough `super::`.
fn root_names_in(file: &Path) -> BTreeSet<String> {
    let (mut names, way_up) = (BTreeSet::new(), ["super", ":", ":"].repeat(module_path(file).len()));
    walk(read(file).parse().unwrap(), &mut |tokens| {
        for prefix in [&["crate", ":", ":"][..], &way_up] {
            let has_prefix = prefix.iter().zip(tokens).all(|(text, token)| is_one_of(token, &[text]));
            match tokens.get(prefix.len()).filter(|_| has_prefix) {
                Some(TokenTree::Group(list)) => {
                    let list = Vec::from_iter(list.stream());
                    let paths = list.split(|token| is_one_of(token, &[","]));
                    names.extend(paths.filter_map(<[_]>::first).map(ToString::to_string));
                }
                name => names.extend(name.map(ToString::to_string)),
            }
        }
    });
    names
}

#[test]
fn the_modules_of_src_form_no_cycle() {
    let mut uses = BTreeMap::<String, BTreeSet<String>>::new();
    for file in product_files("src") {
        let module = module_path(&file).remove(0);
        let others = root_names_in(&file).into_iter().filter(|name| *name != module);
        uses.entry(module.clone()).or_default().extend(others);
    }
    assert!(uses["supervisor"].contains("config"), "{uses:?}");
    for (module, used) in &uses {
        // A re-export or a glob would hide which module is meant.
        let hidden: Vec<_> = used.iter().filter(|name| !uses.contains_key(*name)).collect();
        assert!(hidden.is_empty(), "{module} should take {hidden:?} from the module that defines it");
    }
    // A module is on no cycle if it uses none of those that are left, or none of them uses it.
    let is_on_no_cycle = |module: &String, uses: &BTreeMap<String, BTreeSet<String>>| {
        uses[module].iter().all(|used| !uses.contains_key(used)) || uses.values().all(|used| !used.contains(module))
    };
    while let Some(module) = uses.keys().find(|module| is_on_no_cycle(module, &uses)).cloned() {
        uses.remove(&module);
    }
    assert!(uses.is_empty(), "these modules use each other in a cycle: {:?}", uses.keys());
}

#[test]
fn only_the_registry_and_a_sinks_own_commands_name_it() {
    let schema: Value = serde_json::from_str(&read(&root().join("config/deltafan.schema.json"))).unwrap();
    let choices = schema["properties"]["sinks"]["additionalProperties"]["anyOf"].as_array().unwrap();
    let types = choices.iter().filter_map(|choice| choice["properties"]["type"]["const"].as_str());
    let crates = product_crates().into_iter().filter(Package::is_sink).map(|sink| sink.name.replace('-', "_"));
    let names: Vec<_> = types.map(|name| format!("{name:?}")).chain(crates).chain(["HandlerSink".into()]).collect();

    for file in product_files("src") {
        let allowed: &[&str] = match Vec::from_iter(module_path(&file).iter().map(String::as_str))[..] {
            ["registry", ..] => continue,
            ["verify" | "backfill", ..] | ["cli", "verify" | "replica" | "source", ..] => &["deltafan_postgres"],
            ["handler", ..] => &["HandlerSink", "\"handler\""],
            _ => &[],
        };
        let forbidden: Vec<_> = names.iter().map(String::as_str).filter(|name| !allowed.contains(name)).collect();
        walk(read(&file).parse().unwrap(), &mut |tokens| {
            assert!(!is_one_of(&tokens[0], &forbidden), "{} names {}", file.display(), tokens[0]);
        });
    }
}
