//! Runs the Argo CD health check as Argo CD does: Lua 5.1, with no libraries.

use serde_json::Value;

use crate::harness::inside;

fn lua(value: &Value) -> String {
    let table = |items: Vec<String>| format!("{{{}}}", items.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => {
            format!("\"{}\"", String::from_iter(text.bytes().map(|it| format!("\\{it:03}"))))
        }
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => table(
            fields
                .iter()
                .map(|(name, it)| format!("[{}]={}", lua(&name.as_str().into()), lua(it)))
                .collect(),
        ),
        other => other.to_string(),
    }
}

pub fn health(object: &Value) -> String {
    let script = format!(
        "local check = setfenv(assert(loadfile('charts/topics/argocd/health.lua')), {{obj = {}, ipairs = ipairs}})
        local health = check()
        io.write(health.status, health.message == '' and ' with no message' or '')",
        lua(object)
    );
    inside(&["lua5.1", "-"], &script).unwrap()
}
