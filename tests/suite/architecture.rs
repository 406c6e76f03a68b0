//! The shape of `src`: the order of its layers, and what each may know.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Each uses only those before it.
const LAYERS: [&str; 23] = [
    "platform",
    "error",
    "warning",
    "mistake",
    "atomic_file",
    "ir",
    "backend",
    "tensor",
    "autograd",
    "module",
    "ops",
    "transforms",
    "solvers",
    "wgpu_31",
    "wgsl",
    "io",
    "data",
    "nn",
    "optim",
    "distributions",
    "distributed",
    "models",
    "hub",
];
const MAX_FILES_IN_A_FOLDER: usize = 30;

/// A path from the crate's root.
type ItemPath = Vec<String>;

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// The code of each module that is not a test, without comments.
struct Crate(BTreeMap<ItemPath, String>);

impl Crate {
    fn read() -> Self {
        let mut modules = BTreeMap::new();
        let is_rust = |file: &&PathBuf| file.extension().is_some_and(|extension| extension == "rs");
        for file in files_in("src".as_ref()).iter().filter(is_rust) {
            let stem = file.with_extension("");
            let names = stem.iter().skip(1).map(|name| name.to_str().unwrap().to_owned());
            let path = Vec::from_iter(names.filter(|name| name != "mod" && name != "lib"));
            let text = std::fs::read_to_string(file).unwrap();
            let lines = text
                .lines()
                .take_while(|line| !["mod tests {", "pub mod prelude {"].contains(line));
            let code =
                Vec::from_iter(lines.map(|line| line.split("//").next().unwrap())).join("\n");
            if !path.iter().any(|name| ["tests", "testing", "mock"].contains(&name.as_str())) {
                modules.insert(path, code);
            }
        }
        Self(modules)
    }

    /// The module that defines what `path` names in `module`, if that is in this crate.
    fn home(&self, module: &[String], path: &[String]) -> Option<ItemPath> {
        let mut at = module.to_vec();
        for (index, name) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => at.clear(),
                "super" => _ = at.pop(),
                "self" => {}
                _ if self.0.contains_key(&child) => at = child,
                _ if index == 0 => return None,
                _ => {
                    let imports = self.0[&at].split(';').filter_map(|item| {
                        ["\nuse ", "\npub use ", ") use "]
                            .iter()
                            .find_map(|start| item.split_once(start))
                    });
                    let import = imports
                        .flat_map(|(_, tree)| paths(tree))
                        .find(|import| import.last() == Some(name));
                    return import.map_or(Some(at.clone()), |import| self.home(&at, &import));
                }
            }
        }
        Some(at)
    }

    /// Each module beside one that it uses. A `pub use` only keeps a released path alive.
    fn dependencies(&self) -> BTreeSet<[ItemPath; 2]> {
        let mut all = BTreeSet::new();
        for (module, code) in &self.0 {
            let items = code.split(';').filter(|item| !item.contains("pub use "));
            let homes = items.flat_map(paths).filter_map(|path| self.home(module, &path));
            all.extend(homes.filter(|home| home != module).map(|home| [module.clone(), home]));
        }
        all
    }
}

/// Every path of several names in `code`, with the braces of `use` expanded.
fn paths(code: &str) -> Vec<ItemPath> {
    let marked = code.replace("(in crate", "(").replace("::", "§");
    let tokens = marked.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
    let (mut found, mut prefixes, mut path, mut continues) = (vec![], vec![vec![]], vec![], false);
    for token in tokens {
        let name = token.trim_end_matches(|c: char| !c.is_alphanumeric() && c != '_');
        if !name.is_empty() {
            if !continues {
                found.push(std::mem::replace(&mut path, prefixes.last().unwrap().clone()));
            }
            path.push(name.to_owned());
            continues = false;
        }
        match token[name.len()..].trim() {
            "§" => continues = true,
            "{" => {
                prefixes.push(if continues { std::mem::take(&mut path) } else { vec![] });
                continues = false;
            }
            "}" if prefixes.len() > 1 => _ = prefixes.pop(),
            _ => {}
        }
    }
    found.into_iter().chain([path]).filter(|path| path.len() > 1).collect()
}

#[test]
fn each_layer_uses_only_those_before_it() {
    let rank = |module: &ItemPath| {
        let layer = LAYERS.iter().position(|layer| *layer == module[0]);
        layer.unwrap_or_else(|| panic!("src/{} has no place among the layers", module[0]))
    };
    let dependencies = Crate::read().dependencies();
    let known = [&["ops", "nn", "norm"][..], &["autograd", "tensor"]];
    assert!(
        dependencies.iter().any(|pair| pair[0] == known[0] && pair[1] == known[1]),
        "the sources were not understood"
    );
    let upward = dependencies
        .iter()
        .filter(|[user, used]| !user.is_empty() && !used.is_empty() && rank(used) > rank(user));
    let upward = Vec::from_iter(upward.map(|pair| pair.each_ref().map(|module| module.join("::"))));
    assert!(upward.is_empty(), "the first of each pair uses a later layer: {upward:#?}");
}

#[test]
fn the_gpu_back_end_has_no_import_cycles() {
    let mut edges = BTreeSet::new();
    for pair in Crate::read().dependencies() {
        // Where their paths part, so that a cycle between two folders counts too.
        let depth = 1 + pair[0].iter().zip(&pair[1]).take_while(|(a, b)| a == b).count();
        if pair.iter().all(|module| module.join("::").starts_with("backend::gpu")) {
            edges.insert(pair.map(|module| {
                module[..depth.min(module.len())].join("::")
                    + if module.len() < depth { "::mod" } else { "" }
            }));
        }
    }
    assert!(!edges.is_empty(), "the sources were not understood");
    let is_in_a_chain = |[user, used]: &[String; 2], edges: &BTreeSet<[String; 2]>| {
        edges.iter().any(|other| other[0] == *used) && edges.iter().any(|other| other[1] == *user)
    };
    while let Some(end) = edges.iter().find(|edge| !is_in_a_chain(edge, &edges)).cloned() {
        edges.remove(&end);
    }
    assert!(edges.is_empty(), "these uses form cycles: {edges:#?}");
}

#[test]
fn only_the_back_end_knows_which_device_it_is() {
    // These open a device, or check that a user's WGSL or wgpu buffer has a GPU to go to.
    let may_ask = ["backend", "tensor::device", "wgpu_31", "wgsl"];
    for (module, code) in &Crate::read().0 {
        let name = module.join("::");
        assert!(
            !code.contains("is_gpu") || may_ask.iter().any(|allowed| name.starts_with(allowed)),
            "{name} asks whether it is on a GPU; ask the back end for the kernel instead"
        );
    }
}

#[test]
fn only_the_platform_layer_starts_threads_reads_clocks_waits_or_knows_of_browsers() {
    let marks = ["std::time::Instant", "Duration, Instant", "thread::Builder", "thread::spawn"];
    let marks =
        marks.iter().chain(&["thread::scope", "thread::sleep", "rayon", "pollster", "wasm"]);
    // Ranks are processes and downloads need sockets, which no browser has.
    let exempt = ["platform", "distributed", "hub::download"];
    let is_exempt = |name: &str| exempt.iter().any(|layer| name.starts_with(layer));
    for (module, code) in &Crate::read().0 {
        let (name, found) = (module.join("::"), marks.clone().find(|mark| code.contains(**mark)));
        assert!(found.is_none() || is_exempt(&name), "{name} has {found:?}; use src/platform");
    }
}

#[test]
fn no_folder_is_crowded() {
    let mut counts = BTreeMap::<_, usize>::new();
    for file in ["src", "tests/suite"].iter().flat_map(|root| files_in(root.as_ref())) {
        *counts.entry(file.parent().unwrap().to_owned()).or_default() += 1;
    }
    counts.retain(|_, count| *count > MAX_FILES_IN_A_FOLDER);
    assert!(counts.is_empty(), "{counts:?}");
}
