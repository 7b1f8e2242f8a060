//! The checks that one object gets from the API server, and then from the operator.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use topics_crds::{Declaration, RetentionPolicy, TopicEngineSpec, TopicSpec};

const API_VERSION: &str = "topics.dev/v1alpha1";

/// What to say of an object that has a null for its list of grants.
pub const NULL_ACCESS: &str = "spec.access is null, as when a template ranges over an empty list. That lets no pod in, \
    but some tools drop a null, and no list lets every pod in: write access: [] or leave it out";

pub struct Object {
    /// The file and document, for messages.
    pub origin: String,
    /// Empty for a policy.
    pub namespace: String,
    pub name: String,
    pub spec: Spec,
    pub value: Value,
    /// Whether it has `access:` with nothing after it. `value` has an empty list there.
    pub has_null_access: bool,
    /// What is valid, but does not do what it seems to.
    pub warnings: Vec<String>,
}

pub enum Spec {
    /// With the name of its engine.
    Topic(Box<Declaration>, String),
    Engine,
    Policy,
}

impl Object {
    pub fn title(&self) -> String {
        format!("{} {}", self.value["kind"].as_str().unwrap_or_default(), self.name)
    }

    pub(super) fn check(
        document: &serde_yaml::Value,
        origin: &str,
        namespace: &str,
        schemas: &mut Schemas,
    ) -> Result<Object> {
        let mut value = serde_json::to_value(document)?;
        let null_access = value.pointer_mut("/spec/access").filter(|it| it.is_null());
        let has_null_access =
            null_access.map(|access| *access = Value::Array(Vec::new())).is_some();
        drop_nulls(&mut value);
        ensure!(value["apiVersion"] == API_VERSION, "apiVersion must be {API_VERSION}");
        let text = |pointer| value.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
        let kind = text("/kind").unwrap_or_default();
        let name = text("/metadata/name").unwrap_or_default();
        let mut namespace = text("/metadata/namespace")
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| namespace.into());
        ensure!(
            name.len() <= 253 && name.split('.').all(is_label),
            "metadata.name must be lowercase letters, digits, dashes and dots, as Kubernetes requires"
        );
        ensure!(
            namespace.len() <= 63 && is_label(&namespace),
            "{namespace:?} cannot be a namespace"
        );
        check_labels(&value["metadata"]["labels"])?;
        let mut warnings = Vec::new();
        let spec = match &*kind {
            "Topic" => {
                let spec: TopicSpec = typed(&value)?;
                warnings = spec.warnings();
                Spec::Topic(spec.declare(&name)?.into(), spec.engine_name().into())
            }
            "TopicEngine" => check_engine(&name, &typed(&value)?)
                .map(|()| Spec::Engine)
                .map_err(|it| anyhow!(it))?,
            "RetentionPolicy" => {
                namespace.clear();
                RetentionPolicy::new(&name, typed(&value)?)
                    .terms()
                    .map(|_| Spec::Policy)
                    .map_err(|it| anyhow!(it))?
            }
            _ => bail!("topics.dev has no kind {kind:?}"),
        };
        value.as_object_mut().map(|fields| fields.remove("status"));
        schemas.check(&kind, &value)?;
        Ok(Object {
            origin: origin.into(),
            namespace,
            name,
            spec,
            value,
            has_null_access,
            warnings,
        })
    }
}

fn is_label(text: &str) -> bool {
    let inner = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    !text.is_empty() && text.bytes().all(inner) && text.trim_matches('-') == text
}

fn check_labels(labels: &Value) -> Result<()> {
    let is_word = |text: &str| {
        let is_sign = |letter| "-_.".contains(letter);
        text.len() <= 63
            && text.trim_matches(is_sign) == text
            && text.chars().all(|it| it.is_ascii_alphanumeric() || is_sign(it))
    };
    for (key, value) in labels.as_object().into_iter().flatten() {
        let (prefix, name) = key.split_once('/').unwrap_or(("a", key));
        let is_sound = prefix.split('.').all(is_label)
            && !name.is_empty()
            && is_word(name)
            && value.as_str().is_some_and(is_word);
        ensure!(
            is_sound,
            "metadata.labels: {key:?}: {value} is not a label; use strings of up to 63 letters, digits, dashes, dots and underscores"
        );
    }
    Ok(())
}

/// The API server takes a null for a field that is left out.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, it| !it.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn check_engine(name: &str, spec: &TopicEngineSpec) -> Result<(), String> {
    if name.len() > 40 || name.contains('.') {
        return Err("metadata.name must be at most 40 lowercase letters, digits and dashes".into());
    }
    let size = spec.storage.as_ref().and_then(|it| it.size.as_ref());
    size.map(|it| it.to_bytes()).transpose().map_err(|it| format!("spec.storage.size: {it}"))?;
    spec.check()?;
    if spec.restore_from.as_ref().is_some_and(|it| it.time.is_some() && it.backup.is_some()) {
        return Err("spec.restoreFrom takes a time in an archive or a backup, not both".into());
    }
    spec.check_open_prefixes().map_err(|it| format!("spec.{it}"))
}

/// The spec, if every field of the object is known and of its type.
fn typed<S: DeserializeOwned + Default>(value: &Value) -> Result<S> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    #[expect(dead_code, reason = "these fields are only checked")]
    struct Whole<S> {
        api_version: IgnoredAny,
        kind: IgnoredAny,
        metadata: ObjectMeta,
        spec: Option<S>,
        status: Option<Value>,
    }
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path<'_>| unknown.push(path.to_string().replace(".?", ""));
    let whole: Whole<S> =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note))?;
    match unknown.iter().find(|it| !["apiVersion", "kind"].contains(&it.as_str())) {
        Some(field) => bail!("unknown field {field:?}"),
        None => Ok(whole.spec.unwrap_or_default()),
    }
}

/// The CRDs' own schemas, each compiled at its first use. Their CEL rules are the checks above.
#[derive(Default)]
pub(super) struct Schemas {
    compiled: boon::Schemas,
    by_kind: BTreeMap<String, boon::SchemaIndex>,
}

impl Schemas {
    fn check(&mut self, kind: &str, value: &Value) -> Result<()> {
        if !self.by_kind.contains_key(kind) {
            let definition = topics_crds::definitions()
                .into_iter()
                .find(|it| it["spec"]["names"]["kind"] == kind);
            let schema = definition.context("it has no schema")?["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
            let mut compiler = boon::Compiler::new();
            let url = format!("urn:{kind}");
            compiler.add_resource(&url, schema).map_err(|it| anyhow!("{it}"))?;
            let index = compiler.compile(&url, &mut self.compiled).map_err(|it| anyhow!("{it}"))?;
            self.by_kind.insert(kind.into(), index);
        }
        let Err(mut error) = self.compiled.validate(value, self.by_kind[kind]) else {
            return Ok(());
        };
        while !error.causes.is_empty() {
            error = error.causes.swap_remove(0);
        }
        let field = error.instance_location.to_string().trim_start_matches('/').replace('/', ".");
        bail!("{field}: {}", error.kind)
    }
}
