//! Who is asking, and what they may do: the holder of a key, a pod's service account, or the operator.

mod account;
mod grant;
mod keys;
mod policy;
mod signatures;
mod tokens;

use std::sync::Arc;

use anyhow::Result;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use sha2::{Digest, Sha256};
use topics_protocol::{ApiError, ErrorCode};
use topics_service::tls::Certified;

use self::grant::Rights;
pub(crate) use self::grant::{Grant, Scope};
use self::keys::{KeyRights, Keys};
pub(crate) use self::policy::PolicyFile;
use crate::Settings;

pub(crate) struct Access {
    keys: Keys,
    /// Only under an operator.
    pub policy: Option<PolicyFile>,
    anyone: Arc<Grant>,
    operator: Arc<Grant>,
}

impl Access {
    pub fn new(settings: &Settings) -> Result<Access> {
        Ok(Access {
            keys: Keys::parse(settings.api_keys.as_deref().unwrap_or_default())?,
            policy: settings.tls.has_operator().then(|| PolicyFile::load(&settings.data_dir)),
            anyone: Grant::new([0; 32], None, Rights::Key(KeyRights::default())),
            operator: Grant::operator(),
        })
    }

    pub fn is_checked(&self) -> bool {
        !self.keys.is_empty() || self.policy.is_some()
    }

    /// With no checks all callers share one grant, so a limit per key is lifted.
    pub fn per_key(&self, max: u64) -> u64 {
        if self.is_checked() { max } else { 0 }
    }

    /// With no header, takes `token`: a browser's `EventSource` can send none.
    pub fn authenticate(
        &self,
        request: &Parts,
        token: Option<&str>,
    ) -> Result<Arc<Grant>, ApiError> {
        let header = request.headers.get(AUTHORIZATION).map(|value| value.as_bytes());
        self.identify(header, request.extensions.get::<Certified>().is_some(), token)
    }

    /// As [`Self::authenticate`], but a token whose signing key is new first waits for the operator to bring that key.
    pub async fn authenticate_patiently(
        &self,
        request: &Parts,
        token: Option<&str>,
    ) -> Result<Arc<Grant>, ApiError> {
        let outcome = self.authenticate(request, token);
        if let (Err(_), Some(policy)) = (&outcome, &self.policy)
            && let Some(secret) =
                secret_in(request.headers.get(AUTHORIZATION).map(|value| value.as_bytes()), token)
        {
            // Boxed, so that every other request's future stays small.
            Box::pin(policy.await_key_of(secret)).await?;
            return self.authenticate(request, token);
        }
        outcome
    }

    pub fn identify(
        &self,
        header: Option<&[u8]>,
        is_certified: bool,
        token: Option<&str>,
    ) -> Result<Arc<Grant>, ApiError> {
        if !self.is_checked() {
            return Ok(self.anyone.clone());
        } else if is_certified {
            return Ok(self.operator.clone());
        }
        let Some(secret) = secret_in(header, token) else {
            return Err(unauthorized(match self.policy {
                Some(_) => {
                    "call through the sidecar, or send a service account's token as Authorization: Bearer <token>"
                }
                None => "send a key, as Authorization: Bearer <key>",
            }));
        };
        let hash = Sha256::digest(secret).into();
        match (self.keys.find(&hash), &self.policy) {
            (Some(grant), _) => Ok(grant),
            (None, Some(policy)) => policy.authenticate(secret, hash),
            (None, None) => Err(unauthorized("the key is not known")),
        }
    }
}

fn secret_in<'a>(header: Option<&'a [u8]>, token: Option<&'a str>) -> Option<&'a str> {
    let header = header.and_then(|value| str::from_utf8(value).ok());
    let bearer = header.and_then(|header| header.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    bearer.map(|(_, secret)| secret).or(token).map(str::trim)
}

fn unauthorized(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::Unauthorized, message)
}
