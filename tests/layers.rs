//! The library's source keeps to the layers that `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Field, ItemMod, TypeTraitObject, UseTree, Visibility};

/// From the bottom. Any other module is part of the public API, which is on top.
const LAYERS: [&[&str]; 6] = [
    &[
        "body", "cancel", "config", "deadline", "error", "log", "mode", "observer", "options",
        "party", "report", "stats", "sys",
    ],
    &["transport"],
    &["protocol"],
    &["leases"],
    &["holds"],
    &["acquire"],
];

/// A path without its leading `crate`.
type ModulePath = Vec<String>;

/// What one file has, outside its unit tests.
#[derive(Default)]
struct Source {
    /// Every path that it imports or names, as written.
    paths: Vec<Vec<String>>,
    shared_fields: usize,
    trait_objects: Vec<String>,
}

impl Source {
    fn add_imports(&mut self, mut path: Vec<String>, tree: &UseTree) {
        match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add_imports(path, &step.tree);
            }
            UseTree::Group(group) => {
                group.items.iter().for_each(|item| self.add_imports(path.clone(), item));
            }
            UseTree::Name(syn::UseName { ident })
            | UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.push(ident.to_string());
                self.paths.push(path);
            }
            UseTree::Glob(_) => self.paths.push(path),
        }
    }
}

impl Visit<'_> for Source {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        if module.ident != "tests" {
            visit::visit_item_mod(self, module);
        }
    }

    fn visit_use_tree(&mut self, tree: &UseTree) {
        self.add_imports(Vec::new(), tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths
                .push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// `pub(in crate::transport)` names a module, but imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}

    /// A plain `pub` field is in the public API, or else the lint `unreachable_pub` refuses its type.
    fn visit_field(&mut self, field: &Field) {
        self.shared_fields += usize::from(matches!(field.vis, Visibility::Restricted(_)));
        visit::visit_field(self, field);
    }

    fn visit_type_trait_object(&mut self, object: &TypeTraitObject) {
        for bound in &object.bounds {
            if let syn::TypeParamBound::Trait(bound) = bound {
                self.trait_objects
                    .extend(bound.path.segments.last().map(|last| last.ident.to_string()));
            }
        }
        visit::visit_type_trait_object(self, object);
    }
}

fn library() -> BTreeMap<ModulePath, Source> {
    let mut sources = BTreeMap::new();
    read_directory(Path::new("../lock/src"), &[], &mut sources);
    assert!(sources.len() > 50, "only {} files were found", sources.len());
    sources
}

fn read_directory(directory: &Path, parent: &[String], sources: &mut BTreeMap<ModulePath, Source>) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let mut module = parent.to_vec();
        module.extend((name != "mod" && name != "lib").then(|| name.to_owned()));
        if path.is_dir() {
            read_directory(&path, &module, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs")
            && name != "tests"
            && name != "models"
        {
            let mut source = Source::default();
            source.visit_file(&syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap());
            sources.insert(module, source);
        }
    }
}

/// For each file, the other files of the library that it imports from.
fn imports() -> BTreeMap<ModulePath, BTreeSet<ModulePath>> {
    let library = library();
    let resolve = |from: &ModulePath, path: &Vec<String>| {
        let start = match path[0].as_str() {
            "crate" => &[],
            "self" => &from[..],
            "super" => &from[..from.len() - 1],
            _ => return None,
        };
        let mut target = [start, &path[1..]].concat();
        while !library.contains_key(&target) {
            target.pop();
        }
        (target != *from).then_some(target)
    };
    let imports_of = |(module, source): (&ModulePath, &Source)| {
        (module.clone(), source.paths.iter().filter_map(|path| resolve(module, path)).collect())
    };
    library.iter().map(imports_of).collect()
}

fn layer(module: &[String]) -> usize {
    let top = module.first().map_or("", String::as_str);
    LAYERS.iter().position(|layer| layer.contains(&top)).unwrap_or(LAYERS.len())
}

#[test]
fn imports_go_down_and_only_the_protocol_uses_the_transport() {
    let transport = layer(&["transport".to_owned()]);
    for (module, targets) in imports() {
        for target in targets {
            assert!(layer(&target) <= layer(&module), "{module:?} imports {target:?}, above it");
            let skips_the_protocol = layer(&target) == transport && layer(&module) > transport + 1;
            assert!(!skips_the_protocol, "{module:?} imports {target:?}");
        }
    }
}

#[test]
fn no_files_import_each_other_even_through_others() {
    let mut left = imports();
    while let Some(leaf) =
        left.iter().find(|(_, targets)| targets.iter().all(|target| !left.contains_key(target)))
    {
        left.remove(&leaf.0.clone());
    }
    assert!(left.is_empty(), "these are in a cycle, or import one: {:?}", left.keys());
}

#[test]
fn nothing_above_the_protocol_names_the_redis_crate() {
    for (module, source) in library() {
        let names_it = source.paths.iter().any(|path| path[0] == "redis");
        assert!(!names_it || layer(&module) <= layer(&["protocol".to_owned()]), "{module:?}");
    }
}

#[test]
fn fields_are_private_and_no_call_goes_through_an_erased_type() {
    for (module, source) in library() {
        assert_eq!(source.shared_fields, 0, "{module:?} has a field that other modules can reach");
        let is_erased = |name: &&String| ["Any", "Fn", "FnMut", "FnOnce"].contains(&name.as_str());
        assert_eq!(source.trait_objects.iter().find(is_erased), None, "in {module:?}");
    }
}
