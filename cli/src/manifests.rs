//! Finds the Topics in manifest files, as `kubectl apply -f` would.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_yaml::Value;
use topics_crds::{Declaration, TopicSpec, route_cycle};

use crate::text;

const GROUP: &str = "topics.dev";
const API_VERSION: &str = "topics.dev/v1alpha1";

pub struct Declared {
    pub name: String,
    pub declaration: Declaration,
    /// The file and document, for messages.
    pub origin: String,
}

#[derive(Default)]
pub struct Manifests {
    pub topics: Vec<Declared>,
    /// The other kinds that were found.
    pub skipped: BTreeSet<String>,
}

pub fn read(paths: &[PathBuf]) -> Result<Manifests> {
    let mut manifests = Manifests::default();
    for path in paths {
        for file in files(path).with_context(|| format!("cannot read {path:?}"))? {
            let text = match file.to_str() {
                Some("-") => text::read(std::io::stdin()),
                _ => File::open(&file).map_err(Into::into).and_then(text::read),
            };
            manifests.add_file(&file, &text.with_context(|| format!("cannot read {file:?}"))?)?;
        }
    }
    ensure!(
        paths.is_empty() || !manifests.topics.is_empty(),
        "there is no {API_VERSION} Topic in {paths:?}"
    );
    manifests.check_routes().map(|()| manifests)
}

/// A directory stands for the manifests directly in it.
fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| {
        let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
        // Editors and macOS leave hidden files with the same extension.
        let hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !hidden && !file.is_dir() && ["yaml", "yml", "json"].iter().any(|known| extension == *known)
    });
    files.sort();
    Ok(files)
}

/// JSON goes first, because YAML knows neither its surrogate escapes nor objects one after another.
fn documents(text: &str) -> Result<Vec<Value>, serde_yaml::Error> {
    let json: Result<_, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    json.or_else(|_| serde_yaml::Deserializer::from_str(text).map(Value::deserialize).collect())
}

impl Manifests {
    fn check_routes(&self) -> Result<()> {
        let find = |name: &str| self.topics.iter().find(|topic| topic.name == name);
        let targets = |name: &str| {
            let routers =
                find(name).into_iter().flat_map(|topic| topic.declaration.routers.values());
            Vec::from_iter(routers.map(|router| router.dest.as_str()))
        };
        for Declared { name, origin, .. } in &self.topics {
            if let Some(target) = targets(name).into_iter().find(|target| find(target).is_none()) {
                bail!("{origin}: Topic {name}: spec.routes: Topic {target} is not declared");
            } else if let Some(cycle) = route_cycle(name, targets) {
                bail!("{origin}: Topic {name}: spec.routes: {} is a cycle", cycle.join(" -> "));
            }
        }
        Ok(())
    }

    fn add_file(&mut self, file: &Path, text: &str) -> Result<()> {
        for (mut object, number) in
            documents(text).with_context(|| format!("{file:?}"))?.into_iter().zip(1..)
        {
            let origin = format!("{file:?}, document {number}");
            let added =
                object.apply_merge().map_err(Into::into).and_then(|()| self.add(&object, &origin));
            added.with_context(|| origin)?;
        }
        Ok(())
    }

    fn add(&mut self, object: &Value, origin: &str) -> Result<()> {
        if object.is_null() {
            return Ok(());
        }
        let (Some(api_version), Some(kind)) =
            (object["apiVersion"].as_str(), object["kind"].as_str())
        else {
            bail!("it is not a Kubernetes object: it needs apiVersion and kind");
        };
        let ours = api_version.split('/').next() == Some(GROUP);
        match (kind, object["items"].as_sequence()) {
            (_, Some(items)) if kind.ends_with("List") => {
                items.iter().try_for_each(|item| self.add(item, origin))?;
            }
            ("Topic", _) if ours => {
                ensure!(api_version == API_VERSION, "apiVersion must be {API_VERSION}");
                self.add_topic(object, origin)?;
            }
            _ if ours && !matches!(kind, "TopicEngine" | "RetentionPolicy") => {
                bail!("{GROUP} has no kind {kind:?}")
            }
            _ => _ = self.skipped.insert(kind.to_owned()),
        }
        Ok(())
    }

    fn add_topic(&mut self, object: &Value, origin: &str) -> Result<()> {
        let name = object["metadata"]["name"].as_str().context("metadata.name must be a string")?;
        let label = |label: &str| {
            let inner = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
            !label.is_empty() && label.bytes().all(inner) && label.trim_matches('-') == label
        };
        ensure!(
            name.len() <= 253 && name.split('.').all(label),
            "metadata.name {name:?} must be lowercase letters, digits, dashes and dots, as Kubernetes requires"
        );
        if let Some(first) = self.topics.iter().find(|topic| topic.name == name) {
            bail!(
                "Topic {name} is also in {}, and one engine has one topic of a name",
                first.origin
            );
        }
        let declaration = convert(object, name).with_context(|| format!("Topic {name}"))?;
        self.topics.push(Declared {
            name: name.to_owned(),
            declaration,
            origin: origin.to_owned(),
        });
        Ok(())
    }
}

/// The operator's conversion, after the check for unknown fields that the API server makes.
fn convert(object: &Value, name: &str) -> Result<Declaration> {
    #[derive(Deserialize)]
    struct Object {
        spec: Option<TopicSpec>,
    }
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path<'_>| unknown.push(path.to_string().replace(".?", ""));
    let read =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(object, &mut note));
    let Object { spec } = read
        .map_err(|error| anyhow!("{}", error.to_string().replace(char::is_control, "\u{fffd}")))?;
    unknown.retain(|path| !["apiVersion", "kind", "metadata", "status"].contains(&path.as_str()));
    if let Some(field) = unknown.first() {
        bail!("unknown field {field:?}");
    }
    Ok(spec.unwrap_or_default().declare(name)?)
}
