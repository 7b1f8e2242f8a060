//! API keys, and what each may do.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use topics_protocol::{ApiError, ErrorCode};

use crate::admission::Count;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Read,
    Write,
    Delete,
    Admin,
}

/// An empty list allows everything.
#[derive(Debug, Default)]
pub(crate) struct Grant {
    /// Tells one key from another, across restarts.
    pub identity: [u8; 32],
    pub requests: Count,
    pub streams: Count,
    scopes: Vec<Scope>,
    prefixes: Vec<String>,
}

impl Grant {
    pub fn covers(&self, name: &str) -> bool {
        self.prefixes.is_empty() || self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    pub fn require_scope(&self, scope: Scope) -> Result<(), ApiError> {
        if self.scopes.is_empty() || self.scopes.contains(&scope) {
            return Ok(());
        }
        let scope = format!("{scope:?}").to_lowercase();
        Err(ApiError::new(ErrorCode::Forbidden, format!("this key lacks the {scope} scope")))
    }

    pub fn require_name(&self, name: &str) -> Result<(), ApiError> {
        let outside = || format!("{name:?} is outside this key's prefixes");
        self.covers(name)
            .then_some(())
            .ok_or_else(|| ApiError::new(ErrorCode::Forbidden, outside()))
    }
}

pub(crate) struct Keys {
    by_hash: Vec<([u8; 32], Arc<Grant>)>,
    everything: Arc<Grant>,
}

impl Keys {
    /// Errors never quote the list: any part of a mistyped key may be its secret.
    pub fn parse(list: &str) -> Result<Keys> {
        let mut by_hash: Vec<([u8; 32], _)> = Vec::new();
        let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        for (entry, number) in entries.zip(1..) {
            let (secret, grant) =
                parse_key(entry).with_context(|| format!("TOPICS_API_KEYS, key {number}"))?;
            let hash = Sha256::digest(secret).into();
            let repeated = by_hash.iter().any(|(earlier, _)| *earlier == hash);
            ensure!(!repeated, "TOPICS_API_KEYS, key {number}: an earlier key has the same secret");
            by_hash.push((hash, Arc::new(Grant { identity: hash, ..grant })));
        }
        ensure!(list.is_empty() || !by_hash.is_empty(), "TOPICS_API_KEYS is set but holds no key");
        Ok(Keys { by_hash, everything: Arc::default() })
    }

    pub fn are_required(&self) -> bool {
        !self.by_hash.is_empty()
    }

    /// With no keys all callers share one grant, so a limit per key is lifted.
    pub fn per_key(&self, max: u64) -> u64 {
        if self.are_required() { max } else { 0 }
    }

    pub fn authenticate(&self, headers: &HeaderMap) -> Result<Arc<Grant>, ApiError> {
        self.authenticate_or(headers, None)
    }

    /// With no header, takes `token`: a browser's `EventSource` can send none.
    pub fn authenticate_or(
        &self,
        headers: &HeaderMap,
        token: Option<&str>,
    ) -> Result<Arc<Grant>, ApiError> {
        if !self.are_required() {
            return Ok(self.everything.clone());
        }
        let refuse = |message| ApiError::new(ErrorCode::Unauthorized, message);
        let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let bearer = header.and_then(|header| header.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let secret = bearer.map(|(_, secret)| secret).or(token);
        let secret = secret.ok_or_else(|| refuse("send a key, as Authorization: Bearer <key>"))?;
        let presented = Sha256::digest(secret.trim());
        let found = self.by_hash.iter().find(|(hash, _)| hash.ct_eq(&presented[..]).into());
        found.map(|(_, grant)| grant.clone()).ok_or_else(|| refuse("the key is not known"))
    }
}

fn parse_key(entry: &str) -> Result<(&str, Grant)> {
    let mut fields = entry.splitn(3, ':');
    let [secret, scopes, prefixes] = [(); 3].map(|()| fields.next().unwrap_or_default());
    ensure!(!secret.is_empty(), "the secret is empty");
    ensure!(secret.bytes().all(|byte| byte.is_ascii_graphic()), "the secret is not plain ASCII");
    let mut grant = Grant::default();
    for scope in scopes.split('+').filter(|_| !scopes.is_empty()) {
        grant.scopes.extend_from_slice(match scope {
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
        grant.prefixes.push(prefix.to_owned());
    }
    Ok((secret, grant))
}
