//! The rules of the source's layout, as docs/architecture.md gives them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use regex::Regex;

use crate::{files_under, repository};

const CRATES: [&str; 9] =
    ["bench", "checks", "cli", "crds", "engine", "operator", "service", "sidecar", "testkit"];

fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let files = files_under(&repository().join(folder), ".rs");
    assert!(!files.is_empty(), "there is no source in {folder}");
    files
}

#[test]
fn every_module_opens_by_saying_what_it_is_for() {
    let files = CRATES.into_iter().flat_map(sources);
    let bare =
        Vec::from_iter(files.filter(|(_, text)| !text.starts_with("//! ")).map(|(path, _)| path));
    assert!(bare.is_empty(), "these need an opening comment: {bare:#?}");
}

#[test]
fn the_stores_format_imports_nothing_from_the_rest_of_the_store() {
    let path_in_crate = Regex::new(r"\b(crate|super::super)::(\w+|\{)").unwrap();
    for (path, text) in sources("engine/store/src/format") {
        let is_module_root = path.ends_with("mod.rs");
        let reaches_out = path_in_crate.captures_iter(&text).any(|found| &found[2] != "format");
        assert!(!(reaches_out || is_module_root && text.contains("super::")), "{path:?}");
    }
}

#[test]
fn nothing_outside_the_stores_format_can_be_encoded() {
    let encodable = Regex::new(
        r"(?s)derive\([^)]*Serialize[^)]*\).*?(?:struct|enum) (\w+)|Serialize for (\w+)",
    )
    .unwrap();
    let mut found = Vec::new();
    for (path, text) in sources("engine/store/src") {
        if !path.parent().unwrap().ends_with("format") {
            found.extend(
                encodable
                    .captures_iter(&text)
                    .map(|it| it.get(1).or(it.get(2)).unwrap().as_str().to_owned()),
            );
        }
    }
    // The API gives a topic's gaps as JSON. On disk they are a `StoredGap`.
    assert_eq!(found, ["Gap"]);
}

#[test]
fn the_modules_of_the_operator_and_of_the_engines_server_depend_one_way() {
    let import = Regex::new(r"crate::(?:\{([^}]*)\}|(\w+))").unwrap();
    for folder in ["operator/src", "engine/server/src"] {
        let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
        for (path, text) in sources(folder) {
            let inside = path.strip_prefix(repository().join(folder)).unwrap().with_extension("");
            let module = inside.iter().next().unwrap().to_string_lossy().into_owned();
            let lists =
                import.captures_iter(&text).map(|it| it.get(1).or(it.get(2)).unwrap().as_str());
            // What the root exports, such as `Settings`, comes from the module of that name.
            let used =
                lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_lowercase());
            let others = Vec::from_iter(used.filter(|name| *name != module));
            imports.entry(module).or_default().extend(others);
        }
        // A module that imports none of those that are left is in no cycle.
        while let Some(leaf) = imports
            .keys()
            .find(|module| imports[*module].iter().all(|used| !imports.contains_key(used)))
            .cloned()
        {
            imports.remove(&leaf);
        }
        assert!(imports.is_empty(), "{folder} has a cycle among these: {imports:#?}");
    }
}
