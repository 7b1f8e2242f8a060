//! Checks service account tokens against the cluster's signing keys, with no call to the cluster.

use std::sync::Arc;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation, decode, decode_header};
use quick_cache::sync::Cache;
use serde::Deserialize;
use tokio::time::Instant;
use topics_protocol::ApiError;
use topics_protocol::policy::{Policy, audience};

use super::{Grant, signatures, unauthorized};
use crate::clock;

/// A signature takes longer to check than an append takes, so the outcome is kept.
const CACHED_TOKENS: usize = 8192;
const MAX_UNKNOWN_KEYS: usize = 64;
const MAX_TOKEN_BYTES: usize = 8 << 10;
/// How far this node's clock may be behind the API server's. Expiry has no such allowance.
const SKEW_SECONDS: u64 = 60;

pub(super) struct Tokens {
    audience: String,
    keys: Vec<(Option<String>, DecodingKey)>,
    /// By the token's hash, with its expiry.
    checked: Cache<[u8; 32], (Arc<Grant>, u64)>,
    /// When a token first named each key that is not among `keys`.
    unknown_keys: Cache<String, Instant>,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    exp: u64,
    #[serde(default)]
    nbf: u64,
}

impl Tokens {
    pub fn new(policy: &Policy) -> Self {
        signatures::install();
        let usable = |key| {
            let key = Jwk::deserialize(key).ok()?;
            let decoding = DecodingKey::from_jwk(&key).ok()?;
            (decoding.family() != AlgorithmFamily::Hmac).then_some((key.common.key_id, decoding))
        };
        let keys = Vec::from_iter(policy.signing_keys.iter().filter_map(usable));
        if keys.len() < policy.signing_keys.len() {
            tracing::warn!("some of the cluster's signing keys are of a kind that cannot be used");
        }
        Tokens {
            audience: audience(&policy.namespace),
            keys,
            checked: Cache::new(CACHED_TOKENS),
            unknown_keys: Cache::new(MAX_UNKNOWN_KEYS),
        }
    }

    /// `grant` is given the namespace and the name of a service account that is new here, and the
    /// seconds that its token has left.
    pub fn check(
        &self,
        token: &str,
        hash: [u8; 32],
        grant: impl FnOnce(&str, &str, u64) -> Arc<Grant>,
    ) -> Result<Arc<Grant>, ApiError> {
        let now_seconds = clock::now_ms() / 1000;
        let (grant, expiry) = self.checked.get_or_insert_with(&hash, || {
            let Claims { sub, exp, nbf } = self.verify(token)?;
            if nbf > now_seconds + SKEW_SECONDS {
                return Err(refuse("is not valid yet; check this node's clock"));
            }
            let account =
                sub.strip_prefix("system:serviceaccount:").and_then(|it| it.split_once(':'));
            let (namespace, name) = account.ok_or_else(|| refuse("is not a service account's"))?;
            Ok::<_, ApiError>((grant(namespace, name, exp.saturating_sub(now_seconds)), exp))
        })?;
        if now_seconds < expiry { Ok(grant) } else { Err(refuse("has expired")) }
    }

    /// If the token names a signing key that is not known: since when tokens have named it.
    pub fn key_is_missed_since(&self, token: &str) -> Option<Instant> {
        let id = header_of(token)?
            .kid
            .filter(|id| self.keys.iter().all(|(known, _)| known.as_ref() != Some(id)))?;
        self.unknown_keys.get_or_insert_with(&id, || Ok::<_, ()>(Instant::now())).ok()
    }

    fn verify(&self, token: &str) -> Result<Claims, ApiError> {
        let header = header_of(token)
            .ok_or_else(|| refuse("is neither a known key nor a JSON Web Token"))?;
        let unsigned = || refuse("is not signed by this cluster");
        let (_, key) = self.keys.iter().find(|(id, _)| *id == header.kid).ok_or_else(unsigned)?;
        let mut validation = Validation::new(header.alg);
        validation.set_audience(&[&self.audience]);
        validation.set_required_spec_claims(&["aud", "exp", "sub"]);
        // The times are checked by the caller, against the engine's clock and not the machine's.
        validation.validate_exp = false;
        decode(token, key, &validation).map(|token| token.claims).map_err(|error| {
            match error.kind() {
                ErrorKind::InvalidAudience => {
                    refuse(&format!("is not for the audience {}", self.audience))
                }
                ErrorKind::MissingRequiredClaim(claim) => refuse(&format!("has no {claim}")),
                _ => unsigned(),
            }
        })
    }
}

fn header_of(token: &str) -> Option<Header> {
    Some(token).filter(|it| it.len() <= MAX_TOKEN_BYTES).and_then(|it| decode_header(it).ok())
}

fn refuse(problem: &str) -> ApiError {
    unauthorized(format!("the token {problem}"))
}
