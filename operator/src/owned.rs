//! The objects that the operator makes, and others that only have their names.

use kube::api::PostParams;
use kube::{Api, ResourceExt};
use serde_json::Value;

use crate::cluster::Object;
use crate::names::{MANAGED_BY, MANAGER};
use crate::verdict::{Phase, Step, Verdict};

/// The object of this name, made from `make` if there is none. It never changes one that exists.
pub async fn get_or_create<K: Object>(
    api: &Api<K>,
    name: &str,
    make: impl FnOnce() -> anyhow::Result<Value>,
) -> Step<K> {
    if let Some(found) = api.get_opt(name).await? {
        return Ok(found);
    }
    let parameters = PostParams { field_manager: Some(MANAGER.into()), dry_run: false };
    let object =
        make().and_then(|made| Ok(serde_json::from_value(made)?)).map_err(Verdict::unexpected)?;
    match api.create(&parameters, &object).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(api.get(name).await?),
        created => Ok(created?),
    }
}

/// Stalls on an object that only has the name of one of ours.
pub fn check_ours<K: Object>(object: &K) -> Step<()> {
    if is_ours(object) {
        return Ok(());
    }
    let message = format!(
        "{} {} exists and is not the operator's; rename one",
        K::kind(&()),
        object.name_any()
    );
    Err(Phase::Stalled.because("NameTaken", message))
}

pub fn is_ours(object: &impl Object) -> bool {
    object.labels().get(MANAGED_BY).is_some_and(|manager| manager == MANAGER)
}
