//! The operator's policy. It is kept on the volume, so that a restart needs no operator.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout_at};
use topics_protocol::policy::{ADMIN_ACCOUNT, Policy, VIEWER_ACCOUNT, digest};
use topics_protocol::{ApiError, ErrorCode};

use super::account::Account;
use super::tokens::Tokens;
use super::{Grant, Rights};
use crate::files;

const FILE: &str = "POLICY";
/// The operator reads the cluster's signing keys every 5 s, so this covers two reads and a delivery.
const NEW_KEY_WAIT: Duration = Duration::from_secs(12);
const MAX_WAITING_FOR_A_KEY: usize = 1024;

pub(crate) struct PolicyFile {
    directory: PathBuf,
    /// The digest of the policy, if the file holds the one in force. Held while it is replaced.
    stored: Mutex<Option<String>>,
    current: watch::Sender<Arc<Policy>>,
    tokens: Mutex<Option<Arc<Tokens>>>,
    waiting_for_a_key: Semaphore,
}

impl PolicyFile {
    /// With no usable file, every token is told to wait until the operator has been.
    pub fn load(directory: &Path) -> Self {
        let file = PolicyFile {
            directory: directory.to_owned(),
            stored: Default::default(),
            current: Default::default(),
            tokens: Default::default(),
            waiting_for_a_key: Semaphore::new(MAX_WAITING_FOR_A_KEY),
        };
        let loaded = fs::read(directory.join(FILE)).and_then(|bytes| {
            file.enforce(serde_json::from_slice(&bytes)?);
            *file.stored.lock() = Some(digest(&bytes));
            Ok(())
        });
        if let Some(error) = loaded.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
            tracing::warn!(%error, "cannot read {FILE}; waiting for the operator to send it again");
        }
        file
    }

    pub fn digest(&self) -> Option<String> {
        self.stored.lock().clone()
    }

    pub fn current(&self) -> Arc<Policy> {
        self.current.borrow().clone()
    }

    /// It is in force even if it cannot be stored: a full volume must not keep a grant alive.
    pub fn replace(&self, policy: Policy) -> Result<(), ApiError> {
        let mut stored = self.stored.lock();
        let bytes = serde_json::to_vec(&policy).unwrap_or_default();
        *stored = None;
        self.enforce(policy);
        files::replace(&self.directory, FILE, &bytes).map_err(|error| {
            // Or a restart would bring the old grants back.
            let _ = fs::remove_file(self.directory.join(FILE));
            let is_full = error.kind() == io::ErrorKind::StorageFull;
            let code = if is_full { ErrorCode::StorageFull } else { ErrorCode::Internal };
            ApiError::new(code, format!("the policy is in force, but cannot be stored: {error}"))
        })?;
        *stored = Some(digest(&bytes));
        Ok(())
    }

    fn enforce(&self, policy: Policy) {
        let mut tokens = self.tokens.lock();
        let before = self.current();
        if tokens.is_none()
            || (&before.signing_keys, &before.namespace)
                != (&policy.signing_keys, &policy.namespace)
        {
            *tokens = Some(Tokens::new(&policy).into());
        }
        self.current.send_replace(policy.into());
    }

    /// Open streams end, and every token is told to wait.
    pub fn withdraw(&self) -> io::Result<()> {
        let mut stored = self.stored.lock();
        *stored = None;
        *self.tokens.lock() = None;
        self.current.send_replace(Arc::default());
        match fs::remove_file(self.directory.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// Waits while the token's signing key may be on its way. The time counts from the first token that
    /// named the key, so those of another cluster are soon refused at once.
    pub(super) async fn await_key_of(&self, token: &str) -> Result<(), ApiError> {
        let missed_since = || self.tokens.lock().as_ref()?.key_is_missed_since(token);
        let mut changes = self.current.subscribe();
        let deadline = missed_since().map(|since| since + NEW_KEY_WAIT);
        let Some(deadline) = deadline.filter(|deadline| *deadline > Instant::now()) else {
            return Ok(());
        };
        let busy = |_| {
            ApiError::new(ErrorCode::NotReady, "the engine is waiting for the token's signing key")
                .at_the_door()
        };
        let _place = self.waiting_for_a_key.try_acquire().map_err(busy)?;
        while timeout_at(deadline, changes.changed()).await.is_ok() && missed_since().is_some() {}
        Ok(())
    }

    pub(super) fn authenticate(&self, token: &str, hash: [u8; 32]) -> Result<Arc<Grant>, ApiError> {
        let waiting = || {
            ApiError::new(ErrorCode::NotReady, "the engine has no policy from the operator yet")
                .at_the_door()
        };
        let tokens = self.tokens.lock().clone().ok_or_else(waiting)?;
        tokens.check(token, hash, |namespace, name, seconds_left| {
            let is_person = [VIEWER_ACCOUNT, ADMIN_ACCOUNT].contains(&name);
            let ends_at =
                Instant::now().checked_add(Duration::from_secs(seconds_left)).filter(|_| is_person);
            let identity = Sha256::digest(format!("service account {namespace} {name}")).into();
            let shown = Some(format!("service account {namespace}/{name}"));
            let namespace = namespace.into();
            let name = name.into();
            let policy = self.current.subscribe();
            Grant::new(
                identity,
                shown,
                Rights::Account(Account { namespace, name, policy, ends_at }),
            )
        })
    }
}
