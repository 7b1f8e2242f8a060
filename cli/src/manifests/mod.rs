//! Finds our resources in manifest files, as `kubectl apply -f` would, and every problem in them.

mod object;
mod references;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_yaml::Value;

use self::object::Schemas;
pub use self::object::{NULL_ACCESS, Object, Spec};
use crate::text::Lines;

const GROUP: &str = "topics.dev";
const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 32;

#[derive(clap::Args)]
pub struct Files {
    /// A manifest, a directory of them, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,

    /// Look in the directories' directories too
    #[arg(short = 'R', long)]
    pub recursive: bool,
}

#[derive(Default)]
pub struct Manifests {
    pub objects: Vec<Object>,
    /// The other kinds that were found.
    pub skipped: BTreeSet<String>,
    /// Each names its file.
    pub problems: Vec<String>,
    /// The kinds and names of the objects that have one, so that no reference to them is another.
    broken: BTreeSet<(String, String)>,
}

struct Reader<'a> {
    found: Manifests,
    schemas: Schemas,
    namespace: &'a str,
    recursive: bool,
}

/// `namespace` is for the objects that name none.
pub fn read(Files { paths, recursive }: &Files, namespace: &str) -> Manifests {
    let mut reader = Reader {
        found: Manifests::default(),
        schemas: Schemas::default(),
        namespace,
        recursive: *recursive,
    };
    paths.iter().for_each(|path| reader.visit(path, 0));
    let mut found = reader.found;
    if !paths.is_empty() && found.objects.is_empty() && found.problems.is_empty() {
        found.problems.push(format!("there is no {GROUP} resource in {paths:?}"));
    }
    found
}

impl Manifests {
    pub fn or_fail(mut self) -> Result<Self> {
        let Some(last) = self.problems.pop() else { return Ok(self) };
        self.problems.iter().for_each(|problem| crate::output::note(format!("error: {problem}")));
        bail!(last)
    }
}

/// JSON goes first, because YAML knows neither its surrogate escapes nor objects one after another.
fn documents(text: &str) -> Result<Vec<Value>, serde_yaml::Error> {
    let json: Result<_, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    json.or_else(|_| serde_yaml::Deserializer::from_str(text).map(Value::deserialize).collect())
}

/// kubectl reads YAML 1.1, in which these words are booleans unless quoted. The parser does not say
/// which values were, so a word counts as quoted if it is anywhere in the file.
fn read_booleans(value: &mut Value, text: &str) {
    match value {
        Value::Mapping(fields) => fields.values_mut().for_each(|it| read_booleans(it, text)),
        Value::Sequence(items) => items.iter_mut().for_each(|it| read_booleans(it, text)),
        Value::String(word) => {
            let is_among = |words: &str| words.split(' ').any(|it| it == word);
            let is_true = is_among("y Y yes Yes YES on On ON");
            let is_false = is_among("n N no No NO off Off OFF");
            if (is_true || is_false)
                && !['"', '\''].iter().any(|it| text.contains(&format!("{it}{word}{it}")))
            {
                *value = Value::Bool(is_true);
            }
        }
        _ => {}
    }
}

/// A slip in the group must not make one of our kinds pass for someone else's.
fn is_ours(api_version: &str, kind: &str) -> bool {
    let group = api_version.split_once('/').map(|it| it.0);
    let has_our_kind = ["Topic", "TopicEngine", "RetentionPolicy"].contains(&kind);
    group == Some(GROUP)
        || has_our_kind && group.is_none_or(|it| strsim::levenshtein(it, GROUP) <= 3)
}

impl Reader<'_> {
    fn note(&mut self, outcome: Result<()>) {
        self.found.problems.extend(outcome.err().map(|error| topics_service::describe(&error)));
    }

    fn visit(&mut self, path: &Path, depth: usize) {
        let outcome = if path.is_dir() { self.directory(path, depth) } else { self.file(path) };
        self.note(outcome.with_context(|| format!("cannot read {path:?}")));
    }

    fn directory(&mut self, path: &Path, depth: usize) -> Result<()> {
        ensure!(depth < MAX_DEPTH, "it is {MAX_DEPTH} directories deep");
        let mut entries =
            fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        entries.retain(|entry| {
            let extension = entry.extension().unwrap_or_default().to_ascii_lowercase();
            // Editors and macOS leave hidden files with the same extension.
            let hidden =
                entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            let is_manifest = ["yaml", "yml", "json"].iter().any(|known| extension == *known);
            !hidden
                && if entry.is_dir() { self.recursive && !entry.is_symlink() } else { is_manifest }
        });
        entries.sort();
        entries.iter().for_each(|entry| self.visit(entry, depth + 1));
        Ok(())
    }

    fn file(&mut self, path: &Path) -> Result<()> {
        let text = match path.to_str() {
            Some("-") => Lines::new(std::io::stdin(), MAX_FILE_BYTES).finish(String::new())?,
            _ => Lines::new(File::open(path)?, MAX_FILE_BYTES).finish(String::new())?,
        };
        for (mut document, number) in documents(&text)?.into_iter().zip(1..) {
            let origin = format!("{path:?}, document {number}");
            read_booleans(&mut document, &text);
            let merged = document.apply_merge().map_err(Into::into);
            let added = merged.and_then(|()| self.add(&document, &origin));
            self.note(added.context(origin));
        }
        Ok(())
    }

    fn add(&mut self, document: &Value, origin: &str) -> Result<()> {
        let (api_version, kind) = match (document["apiVersion"].as_str(), document["kind"].as_str())
        {
            (Some(api_version), Some(kind)) => (api_version, kind),
            _ if document.is_null() => return Ok(()),
            _ => bail!("it is not a Kubernetes object: it needs apiVersion and kind"),
        };
        if let Some(items) = document["items"].as_sequence().filter(|_| kind.ends_with("List")) {
            for item in items {
                let added = self.add(item, origin);
                self.note(added.context(origin.to_owned()));
            }
        } else if is_ours(api_version, kind) {
            let name =
                document["metadata"]["name"].as_str().context("metadata.name must be a string")?;
            let object = Object::check(document, origin, self.namespace, &mut self.schemas);
            let object =
                object.inspect_err(|_| _ = self.found.broken.insert((kind.into(), name.into())));
            self.found.objects.push(object.with_context(|| format!("{kind} {name}"))?);
        } else {
            self.found.skipped.insert(kind.to_owned());
        }
        Ok(())
    }
}
