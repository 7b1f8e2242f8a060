//! What could cost data later, though the engine serves.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim as Claim};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use topics_crds::Size;
use topics_protocol::volume::VolumeState;

use super::health;
use crate::cluster::Cluster;
use crate::verdict::Step;

pub async fn gather(
    cluster: &Cluster,
    claim: Option<&Claim>,
    set: &StatefulSet,
    volume: &VolumeState,
    taken: &[String],
) -> Step<Vec<String>> {
    let claim = json!(claim);
    let capacity = claim["status"]["capacity"]["storage"]
        .as_str()
        .and_then(|it| Size(it.into()).to_bytes().ok());
    let mut warnings = of_volume(volume, capacity);
    warnings.extend(unfinished_growth(&claim));
    if let Some(name) = claim["spec"]["volumeName"].as_str() {
        let found = Api::<PersistentVolume>::all(cluster.client.clone()).get_opt(name).await?;
        if json!(found)["spec"]["persistentVolumeReclaimPolicy"] == "Delete" {
            warnings.push(format!("deleting this namespace or the claim destroys every record; set persistentVolumeReclaimPolicy: Retain on pv/{name}"));
        }
    }
    if !health::is_current(set) {
        warnings.push(format!(
            "a change is waiting for a restart, which empties ephemeral topics; delete pod/{}-0",
            set.name_any()
        ));
    }
    warnings.extend(
        taken.iter().map(|it| {
            format!("open prefix {it} overlaps another engine's, and has no effect here")
        }),
    );
    Ok(warnings)
}

/// A resize that Kubernetes accepts may still fail, which shows only on the claim.
fn unfinished_growth(claim: &Value) -> Option<String> {
    let wanted = &claim["spec"]["resources"]["requests"];
    let has = &claim["status"]["capacity"];
    let bytes = |of: &Value| Size(of["storage"].as_str()?.into()).to_bytes().ok();
    (bytes(has)? < bytes(wanted)?).then(|| {
        let name = claim["metadata"]["name"].as_str().unwrap_or_default();
        format!("the volume has not grown to its new size; kubectl describe pvc/{name} says why")
    })
}

/// No figure that moves with writes goes in, so that the status stays still.
fn of_volume(volume: &VolumeState, capacity: Option<u64>) -> Vec<String> {
    let mut warnings = Vec::new();
    let size = |bytes| Size::of_bytes(bytes).0;
    if let Some(capacity) = capacity.filter(|it| volume.cap_bytes > *it) {
        let caps = size(volume.cap_bytes);
        let capacity = size(capacity);
        warnings.push(format!("the topics' capBytes add up to {caps}, and the volume has {capacity}: writes may be refused before any cap is met"));
    }
    if volume.ephemeral_cap_bytes > volume.max_ephemeral_bytes {
        let caps = size(volume.ephemeral_cap_bytes);
        let room = size(volume.max_ephemeral_bytes);
        warnings.push(format!("the ephemeral topics' capBytes add up to {caps}, and the memory limit leaves them {room}: raise it"));
    }
    warnings.extend(
        volume
            .backup_has_failed
            .then(|| "the last backup failed; the engine's log says why".into()),
    );
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_that_is_smaller_than_its_claim_asks_is_warned_of() {
        let warns = |capacity: Option<&str>| {
            let spec = json!({"resources": {"requests": {"storage": "2048Mi"}}});
            let status = json!({"capacity": {"storage": capacity}});
            unfinished_growth(&json!({"spec": spec, "status": status})).is_some()
        };
        assert_eq!([None, Some("1Gi"), Some("2Gi")].map(warns), [false, true, false]);
    }

    #[test]
    fn caps_are_held_to_the_volume_and_ephemeral_ones_to_memory() {
        let count = |disk: u64, memory: u64| {
            let volume =
                json!({"cap_bytes": disk, "ephemeral_cap_bytes": memory, "max_ephemeral_bytes": 5});
            of_volume(&serde_json::from_value(volume).unwrap(), Some(10)).len()
        };
        assert_eq!([count(10, 5), count(11, 5), count(10, 6), count(11, 6)], [0, 1, 1, 2]);
    }
}
