//! API keys, and what each may do.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use topics_protocol::{ApiError, ErrorCode};

use super::{Grant, Rights, Scope};

/// An empty list allows everything.
#[derive(Default)]
pub(super) struct KeyRights {
    scopes: Vec<Scope>,
    prefixes: Vec<String>,
}

impl KeyRights {
    pub fn require_scope(&self, scope: Scope) -> Result<(), ApiError> {
        let scope =
            if matches!(scope, Scope::Steer | Scope::Destroy) { Scope::Delete } else { scope };
        if self.scopes.is_empty() || self.scopes.contains(&scope) {
            return Ok(());
        }
        let scope = format!("{scope:?}").to_lowercase();
        Err(ApiError::new(ErrorCode::Forbidden, format!("this key lacks the {scope} scope")))
    }

    pub fn require_name(&self, name: &str) -> Result<(), ApiError> {
        if self.prefixes.is_empty() || self.prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            return Ok(());
        }
        Err(ApiError::new(ErrorCode::Forbidden, format!("{name:?} is outside this key's prefixes")))
    }
}

pub(super) struct Keys(Vec<Arc<Grant>>);

impl Keys {
    /// Errors never quote the list: any part of a mistyped key may be its secret.
    pub fn parse(list: &str) -> Result<Keys> {
        let mut keys = Keys(Vec::new());
        let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        for (entry, number) in entries.zip(1..) {
            let (secret, rights) =
                parse_key(entry).with_context(|| format!("TOPICS_API_KEYS, key {number}"))?;
            let hash = Sha256::digest(secret).into();
            let is_new = keys.find(&hash).is_none();
            ensure!(is_new, "TOPICS_API_KEYS, key {number}: an earlier key has the same secret");
            keys.0.push(Grant::new(hash, Some(format!("key {number}")), Rights::Key(rights)));
        }
        ensure!(list.is_empty() || !keys.is_empty(), "TOPICS_API_KEYS is set but holds no key");
        Ok(keys)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn find(&self, hash: &[u8; 32]) -> Option<Arc<Grant>> {
        self.0.iter().find(|grant| grant.identity.ct_eq(hash).into()).cloned()
    }
}

fn parse_key(entry: &str) -> Result<(&str, KeyRights)> {
    let mut fields = entry.splitn(3, ':');
    let [secret, scopes, prefixes] = [(); 3].map(|()| fields.next().unwrap_or_default());
    ensure!(!secret.is_empty(), "the secret is empty");
    ensure!(secret.bytes().all(|byte| byte.is_ascii_graphic()), "the secret is not plain ASCII");
    let mut rights = KeyRights::default();
    for scope in scopes.split('+').filter(|_| !scopes.is_empty()) {
        rights.scopes.extend_from_slice(match scope {
            "read" | "r" => &[Scope::Read],
            "write" | "w" => &[Scope::Write],
            "rw" => &[Scope::Read, Scope::Write],
            "delete" | "d" => &[Scope::Delete],
            "admin" | "a" => &[Scope::Admin],
            _ => bail!("unknown scope; join read, write, delete and admin with +"),
        });
    }
    for prefix in prefixes.split('|').filter(|_| !prefixes.is_empty()) {
        ensure!(!prefix.is_empty(), "an empty prefix among others would allow every name");
        rights.prefixes.push(prefix.to_owned());
    }
    Ok((secret, rights))
}
