//! No two modules of a crate import each other, directly or by way of others.
//!
//! Within each folder, a module stands for all that is under it. A module and the folder's own `mod.rs` may share items, as
//! the parts of one type do.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

type Module = Vec<String>;

/// Each module's code, without its comments and its tests.
fn read(folder: &Path, module: &Module, all: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let own = [module.clone(), Vec::from_iter((!["mod", "lib", "main"].contains(&stem)).then(|| stem.to_owned()))]
            .concat();
        if path.is_dir() {
            read(&path, &own, all);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let is_a_test =
                |line: &&str| ["#[test]", "#[tokio::test", "mod tests {"].iter().any(|it| line.starts_with(it));
            let code = text.lines().take_while(|line| !is_a_test(line)).filter(|line| !line.trim().starts_with("//"));
            all.insert(own, code.collect::<Vec<_>>().join("\n"));
        }
    }
}

/// The paths in a tree such as `a::{b, c::d}` at the start of `text`, and what follows it.
fn paths(text: &str) -> (Vec<Module>, &str) {
    if let Some(mut rest) = text.strip_prefix('{') {
        let mut all = Vec::new();
        while !rest.starts_with('}') {
            let (more, after) = paths(rest.trim_start_matches([',', ' ', '\n']));
            all.extend(more);
            rest = &after[after.find([',', '}']).unwrap()..];
        }
        return (all, &rest[1..]);
    }
    let (name, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
    let (tails, rest) = rest.strip_prefix("::").map_or((vec![Vec::new()], rest), paths);
    (tails.into_iter().map(|tail| [vec![name.to_owned()], tail].concat()).collect(), rest)
}

/// The module that defines what a path names, whichever re-exports it.
fn resolve(from: &Module, path: &Module, all: &BTreeMap<Module, String>) -> Module {
    let mut at = from.clone();
    for name in path {
        let child = [at.clone(), vec![name.clone()]].concat();
        let heads =
            ["struct", "enum", "trait", "type", "const", "fn", "async fn"].map(|kind| format!(" {kind} {name}"));
        let has_it = |line: &str| {
            let is_whole = |rest: &str| !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
            !line.starts_with(' ')
                && heads.iter().any(|head| format!(" {line}").split(head).nth(1).is_some_and(is_whole))
        };
        let defines = |(module, code): &(&Module, &String)| {
            let is_its = |line: &str| has_it(line) && (**module == at || line.starts_with("pub"));
            let is_reexported = module.get(at.len()).is_none_or(|top| all[&at].contains(&format!("{top}::")));
            module.starts_with(&at) && is_reexported && (module.last() == Some(name) || code.lines().any(is_its))
        };
        match name.as_str() {
            "crate" => at.clear(),
            "super" => drop(at.pop()),
            _ if all.contains_key(&child) => at = child,
            _ if let Some((module, _)) = all.iter().find(defines) => return module.clone(),
            _ => {}
        }
    }
    at
}

fn circles(all: &BTreeMap<Module, String>) -> Vec<String> {
    let mut imports: BTreeMap<Module, BTreeSet<Module>> = BTreeMap::new();
    for (module, code) in all {
        let starts = code.match_indices("crate::").chain(code.match_indices("super::"));
        for path in starts.filter(|(at, _)| !code[..*at].ends_with(':')).flat_map(|(at, _)| paths(&code[at..]).0) {
            let other = resolve(module, &path, all);
            if let Some(fork) = module.iter().zip(&other).position(|(own, its)| own != its) {
                imports.entry(module[..=fork].to_vec()).or_default().insert(other[..=fork].to_vec());
            }
        }
    }
    // Whatever imports nothing, or is imported by nothing, is in no circle.
    let is_within = |one: &Module, imports: &BTreeMap<_, BTreeSet<_>>| {
        imports.get(one).is_some_and(|own| own.iter().any(|it| imports.contains_key(it)))
            && imports.values().any(|theirs| theirs.contains(one))
    };
    while let Some(outside) = imports.keys().find(|one| !is_within(one, &imports)).cloned() {
        imports.remove(&outside);
    }
    let name = |module: &Module| module.join("::");
    let left = |own: &BTreeSet<Module>| Vec::from_iter(own.iter().filter(|it| imports.contains_key(*it)).map(name));
    imports.iter().map(|(module, own)| format!("{} imports {}", name(module), left(own).join(", "))).collect()
}

#[test]
fn no_crate_has_an_import_circle() {
    let found = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates")).unwrap().flat_map(|folder| {
        let (folder, mut all) = (folder.unwrap().path(), BTreeMap::new());
        read(&folder.join("src"), &Vec::new(), &mut all);
        circles(&all).into_iter().map(move |line| format!("{}: {line}\n", folder.display()))
    });
    let found = String::from_iter(found);
    assert!(found.is_empty(), "{found}");
}

#[test]
fn a_circle_is_found_through_a_folder_and_a_reexport() {
    for (of_c, expected) in [("use crate::Thing;", 3), ("", 0)] {
        let all = [
            ("", "pub use a::Thing;"),
            ("a", "use crate::{b::inner::f, c};\npub struct Thing;"),
            ("b", ""),
            ("b inner", "pub fn f() { super::super::c::g() }"),
            ("c", of_c),
        ];
        let all = all.map(|(module, code)| (module.split_whitespace().map(str::to_owned).collect(), code.to_owned()));
        assert_eq!(circles(&all.into()).len(), expected);
    }
}
