//! What one authenticated caller may do, and what it has open.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use topics_protocol::policy::{ADMIN_ACCOUNT, Policy};
use topics_protocol::{ApiError, ErrorCode};
use topics_store::Creator;

use super::account::Account;
use super::keys::KeyRights;
use crate::admission::Count;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Read,
    Write,
    /// Of records. A key with this has the next two as well.
    Delete,
    /// Moving a group's cursor back, or forgetting it.
    Steer,
    /// Deleting a topic or a router.
    Destroy,
    Admin,
}

pub(super) enum Rights {
    Key(KeyRights),
    Account(Account),
    Operator,
}

/// One key, or one token.
pub(crate) struct Grant {
    /// Tells one caller from another, across restarts and a token's renewals.
    pub identity: [u8; 32],
    /// Names the caller, without giving its secret away.
    pub creator: Creator,
    pub requests: Count,
    pub streams: Count,
    rights: Rights,
}

impl Grant {
    pub(super) fn new(identity: [u8; 32], name: Option<String>, rights: Rights) -> Arc<Grant> {
        let mut creator = Creator::default();
        creator.name = name.map(Arc::from);
        Arc::new(Grant {
            identity,
            creator,
            requests: Default::default(),
            streams: Default::default(),
            rights,
        })
    }

    pub fn operator() -> Arc<Grant> {
        Grant::new([1; 32], Some("the operator".into()), Rights::Operator)
    }

    /// Its name among those who share a budget.
    pub fn holder(&self) -> Arc<str> {
        self.creator.name.clone().unwrap_or_default()
    }

    pub fn is_operator(&self) -> bool {
        matches!(self.rights, Rights::Operator)
    }

    /// Refuses a caller that has `scope` on no name at all. It never stands in for [`Self::require`].
    pub fn require_somewhere(&self, scope: Scope) -> Result<(), ApiError> {
        match &self.rights {
            Rights::Key(key) => key.require_scope(scope),
            _ => Ok(()),
        }
    }

    /// For what concerns every topic at once.
    pub fn require_whole_engine(&self) -> Result<(), ApiError> {
        let needed = match &self.rights {
            // No prefix is empty, so only a key that has none covers the empty name.
            Rights::Key(key) if key.require_name("").is_ok() => {
                return key.require_scope(Scope::Admin);
            }
            Rights::Key(_) => "an admin key with no prefixes",
            Rights::Account(account) if !self.is_local() || account.name != ADMIN_ACCOUNT => {
                ADMIN_ACCOUNT
            }
            _ => return Ok(()),
        };
        Err(ApiError::new(ErrorCode::Forbidden, format!("this is only for {needed}")))
    }

    /// Any pod of the cluster can get a token. One with no grant is to hold no stream or buffer.
    pub fn require_some_grant(&self) -> Result<(), ApiError> {
        match &self.rights {
            Rights::Account(account) => account.require_some_grant(),
            _ => Ok(()),
        }
    }

    /// Whether the caller is of this engine's namespace, and so may use its open prefixes.
    pub fn is_local(&self) -> bool {
        match &self.rights {
            Rights::Account(account) => account.namespace == account.policy.borrow().namespace,
            _ => true,
        }
    }

    /// For the topic that a request is about. To an account, one that is not declared is missing.
    pub fn require(&self, scope: Scope, name: &str) -> Result<(), ApiError> {
        self.require_in(scope, name, None)
    }

    /// As [`Self::require`], for a request that uses a group.
    pub fn require_in(
        &self,
        scope: Scope,
        name: &str,
        group: Option<&str>,
    ) -> Result<(), ApiError> {
        match &self.rights {
            Rights::Key(key) => key.require_scope(scope).and_then(|()| key.require_name(name)),
            Rights::Account(account) => account.require(scope, name, group),
            Rights::Operator => Ok(()),
        }
    }

    /// For a router, its ends, or a dead letter, none of which need exist yet.
    pub fn require_other(&self, scope: Scope, name: &str) -> Result<(), ApiError> {
        self.require(scope, name).map_err(|error| match error.code {
            ErrorCode::TopicNotFound => ApiError::new(
                ErrorCode::Forbidden,
                format!("{name:?} is outside this engine's openPrefixes"),
            ),
            _ => error,
        })
    }

    pub fn allows(&self, scope: Scope, name: &str) -> bool {
        self.require(scope, name).is_ok()
    }

    /// Whether the caller may be told that this name exists, whatever it may do with it.
    pub fn may_know(&self, name: &str) -> bool {
        match &self.rights {
            Rights::Key(key) => key.require_name(name).is_ok(),
            _ => self.allows(Scope::Read, name),
        }
    }

    /// Whether a write may make the topic. A declared one is the operator's to make.
    pub fn may_create(&self, topic: &str) -> bool {
        match &self.rights {
            Rights::Account(account) => account.is_open(topic),
            _ => true,
        }
    }

    /// A key that may write may settle a queue's jobs. An account needs all that claiming them does,
    /// or every producer could ack away another's job.
    pub fn to_settle(&self) -> &'static [Scope] {
        match self.rights {
            Rights::Account(_) => &[Scope::Write, Scope::Read],
            _ => &[Scope::Write],
        }
    }

    pub fn policy_changes(&self) -> Changes {
        Changes(match &self.rights {
            Rights::Account(account) => Some((account.policy.clone(), account.ends_at)),
            _ => None,
        })
    }
}

/// The moments when what a grant allows may have changed.
pub(crate) struct Changes(Option<(watch::Receiver<Arc<Policy>>, Option<Instant>)>);

impl Changes {
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) {
        if let Some((policy, ends_at)) = &mut self.0 {
            tokio::select! {
                Ok(()) = policy.changed() => return,
                Some(()) = async { sleep_until((*ends_at)?).await; Some(()) } => return *ends_at = None,
                else => {}
            }
        }
        std::future::pending().await
    }
}
