//! The core's modules import one way.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Each may import only from those before it.
const LAYERS: &str = "text name pattern prefix labels signers node_state pace queue changes objection request reserved answer cluster nodes gate \
    record host rules identity verifier source checks no_cloud static_list approver conclusion csr controller one_node testing";

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// The modules that some code names by a path from `crate`, directly or through one of `exports`.
fn imports(code: &str, exports: &HashMap<&str, &str>) -> Vec<String> {
    let code = Regex::new(r"(?m)//.*|^#\[(cfg\(test\)|(tokio::)?test)(?s:.*)").unwrap().replace_all(code, "");
    let paths = Regex::new(r"\bcrate::(\{[^;]*|\w+)").unwrap();
    let names = paths.captures_iter(&code).flat_map(|path| words(path.get(1).unwrap().as_str()));
    names.map(|name| (*exports.get(name).unwrap_or(&name)).to_owned()).collect()
}

fn words(text: &str) -> Vec<&str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect()
}

#[test]
fn no_module_imports_from_a_later_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = fs::read_to_string(root.join("lib.rs")).unwrap();
    let mut exports = HashMap::new();
    for path in lib.lines().filter_map(|line| line.strip_prefix("pub use ")).map(words) {
        exports.extend(path.iter().filter(|name| name.starts_with(char::is_uppercase)).map(|name| (*name, path[0])));
    }
    assert_eq!(
        imports("use crate::{Approver, rules};\n// crate::csr\ncrate::text::list()", &exports),
        ["approver", "rules", "text"]
    );

    let layer = |module: &str| words(LAYERS).iter().position(|it| *it == module).unwrap_or_else(|| panic!("{module}?"));
    for file in files(root.clone()).into_iter().filter(|file| !file.ends_with("lib.rs")) {
        let own = words(file.strip_prefix(&root).unwrap().to_str().unwrap())[0];
        for module in imports(&fs::read_to_string(&file).unwrap(), &exports) {
            assert!(layer(&module) <= layer(own), "{} imports from {module}", file.display());
        }
    }
}
