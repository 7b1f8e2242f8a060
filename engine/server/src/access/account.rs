//! What a service account may do, by the policy of the moment.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::Instant;
use topics_protocol::policy::{ADMIN_ACCOUNT, Policy, Right, Rule, VIEWER_ACCOUNT};
use topics_protocol::{ApiError, ErrorCode};

use super::Scope;

pub(super) struct Account {
    pub namespace: String,
    pub name: String,
    pub policy: watch::Receiver<Arc<Policy>>,
    /// For a person, whose streams end with their token. A pod's go on, since its token is renewed.
    pub ends_at: Option<Instant>,
}

fn is_open(policy: &Policy, name: &str) -> bool {
    policy.rules(name).is_none() && policy.holder(name) == Some(&policy.engine)
}

impl Account {
    pub fn is_open(&self, name: &str) -> bool {
        is_open(&self.policy.borrow(), name)
    }

    pub fn require_some_grant(&self) -> Result<(), ApiError> {
        let policy = self.policy.borrow();
        let mut rules = policy.engines.values().flat_map(|it| it.topics.values().flatten());
        if self.namespace == policy.namespace || rules.any(|rule| self.is_named_by(rule)) {
            return Ok(());
        }
        let message = format!(
            "service account {}/{} has no grant in namespace {}",
            self.namespace, self.name, policy.namespace
        );
        Err(ApiError::new(ErrorCode::Forbidden, message))
    }

    fn is_named_by(&self, rule: &Rule) -> bool {
        rule.namespace == self.namespace
            && rule.service_account.as_ref().is_none_or(|name| *name == self.name)
    }

    pub fn require(&self, scope: Scope, name: &str, group: Option<&str>) -> Result<(), ApiError> {
        if self.ends_at.is_some_and(|at| at <= Instant::now()) {
            return Err(ApiError::new(ErrorCode::Unauthorized, "the token has expired"));
        }
        let policy = self.policy.borrow();
        let rules = policy.rules(name);
        let is_local = self.namespace == policy.namespace;
        let allowed = match (is_local.then_some(&*self.name), rules) {
            (Some(VIEWER_ACCOUNT), _) => scope == Scope::Read && group.is_none(),
            // A router or a dead letter on a retained topic would still be there once it is declared again.
            (Some(ADMIN_ACCOUNT), _) => match scope {
                Scope::Admin => is_open(&policy, name),
                Scope::Destroy => rules.is_none(),
                _ => true,
            },
            (_, Some(rules)) => rules.iter().any(|rule| self.meets(rule, scope, group)),
            (_, None) if is_open(&policy, name) => is_local,
            (_, None) => return Err(undeclared(&policy, name)),
        };
        if allowed {
            return Ok(());
        }
        let advice = match scope {
            _ if rules.is_none() => "",
            Scope::Read | Scope::Write | Scope::Delete => "; grant that in its Topic's spec.access",
            _ => "; its Topic manifest decides that",
        };
        let verb = match scope {
            Scope::Read => "read",
            Scope::Write => "write to",
            Scope::Delete => "delete records of",
            Scope::Steer => "seek or delete the groups of",
            Scope::Destroy => "delete",
            Scope::Admin => "configure",
        };
        let Account { namespace, name: account, .. } = self;
        let group = group.map(|group| format!(" as group {group:?}")).unwrap_or_default();
        let message =
            format!("service account {namespace}/{account} may not {verb} {name:?}{group}{advice}");
        Err(ApiError::new(ErrorCode::Forbidden, message))
    }

    fn meets(&self, rule: &Rule, scope: Scope, group: Option<&str>) -> bool {
        let right = match scope {
            Scope::Read => Right::Read,
            Scope::Write => Right::Write,
            Scope::Delete => Right::Delete,
            Scope::Steer | Scope::Destroy | Scope::Admin => return false,
        };
        self.is_named_by(rule)
            && rule.allow.contains(&right)
            && group
                .zip(rule.groups.as_ref())
                .is_none_or(|(group, all)| all.iter().any(|it| it == group))
    }
}

fn undeclared(policy: &Policy, name: &str) -> ApiError {
    let message = match policy.holder(name) {
        Some(other) => format!("{name:?} is on engine {other}, and this is {}", policy.engine),
        None => format!(
            "topic {name:?} does not exist in namespace {}; declare it with a Topic manifest",
            policy.namespace
        ),
    };
    ApiError::new(ErrorCode::TopicNotFound, message).about(name)
}
