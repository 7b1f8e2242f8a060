//! A rotation has three steps: trust the next CA, sign with it, and stop trusting the previous one.
//! Each waits until the one before has reached every pod, so that no handshake fails.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::authority::{KEY, NEXT, PREVIOUS, generate, text};
use crate::names::{CA_FILE, MANAGED_BY, MANAGER};

/// A time. Anything else, such as `now`, is due.
pub const RENEW_AT: &str = "topics.dev/renew-at";
const ROTATE_AFTER: SignedDuration = SignedDuration::from_hours(365 * 24);

pub fn is_due(secret: &Secret, now: Timestamp) -> bool {
    secret
        .annotations()
        .get(RENEW_AT)
        .and_then(|it| it.parse::<Timestamp>().ok())
        .is_none_or(|at| at <= now)
}

pub fn later(now: Timestamp, by: SignedDuration) -> Result<String> {
    Ok(format!("{:.0}", now.checked_add(by)?))
}

pub fn first(name: &str, now: Timestamp) -> Result<Value> {
    let authority = generate()?;
    let annotations = json!({RENEW_AT: later(now, ROTATE_AFTER)?});
    Ok(json!({
        "metadata": {"name": name, "labels": {MANAGED_BY: MANAGER}, "annotations": annotations},
        "stringData": {CA_FILE: authority.certificate, KEY: authority.key},
    }))
}

/// A merge patch for the Secret, which fails if that has changed since.
pub fn next_step(secret: &Secret, now: Timestamp, is_everywhere: bool) -> Result<Option<Value>> {
    let mut patch = match (NEXT.map(|it| text(secret, it)), text(secret, PREVIOUS)) {
        ([Some(certificate), Some(key)], _) if is_everywhere => json!({
            "data": {NEXT[0]: null, NEXT[1]: null},
            "stringData": {CA_FILE: certificate, KEY: key, PREVIOUS: text(secret, CA_FILE)},
        }),
        (_, Some(_)) if is_everywhere => json!({"data": {PREVIOUS: null}}),
        ([None, _], None) if is_due(secret, now) => {
            let next = generate()?;
            let annotations = json!({RENEW_AT: later(now, ROTATE_AFTER)?});
            json!({"metadata": {"annotations": annotations}, "stringData": {NEXT[0]: next.certificate, NEXT[1]: next.key}})
        }
        _ => return Ok(None),
    };
    patch["metadata"]["resourceVersion"] = json!(secret.resource_version());
    Ok(Some(patch))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    /// As the API server would.
    fn patched(secret: &Secret, patch: &Value) -> Secret {
        let mut fields = json!(secret);
        json_patch::merge(&mut fields, patch);
        let mut secret: Secret = serde_json::from_value(fields).unwrap();
        let added = secret.string_data.take().into_iter().flatten();
        secret
            .data
            .get_or_insert_default()
            .extend(added.map(|(name, it)| (name, ByteString(it.into()))));
        secret
    }

    #[test]
    fn a_ca_is_trusted_everywhere_before_it_signs_and_for_a_while_after() {
        let (now, step) =
            (Timestamp::UNIX_EPOCH, |it: &Secret, now, done| next_step(it, now, done).unwrap());
        let mut secret = patched(&Secret::default(), &first("ca", now).unwrap());
        assert_eq!(step(&secret, now, true), None);
        let now = now + ROTATE_AFTER;
        let old = text(&secret, CA_FILE).unwrap().to_owned();
        let mut seen = Vec::new();
        while let Some(patch) = step(&secret, now, true) {
            secret = patched(&secret, &patch);
            assert_eq!(step(&secret, now, false), None);
            seen.push([CA_FILE, NEXT[0], PREVIOUS].map(|it| text(&secret, it).map(|it| it == old)));
        }
        let old = Some(true);
        let new = Some(false);
        assert_eq!(seen, [[old, new, None], [new, None, old], [new, None, None]]);
    }
}
