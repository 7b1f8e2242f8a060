//! A takeover is finished by whichever operator leads next.

use serde_json::json;
use topics_testkit::until;

use super::{system, until_operator_has};
use crate::harness::{cluster, inside, one_record, run};
use crate::nodes::site::Site;

const USER: &str = "system:serviceaccount:topics-system:topics-operator";
/// The writes that make up a takeover, in order, as conditions on a request of the operator's.
const STEPS: [&str; 5] = [
    "request.operation == 'CREATE' && request.resource.resource == 'persistentvolumeclaims'",
    "request.resource.resource == 'statefulsets'",
    "request.operation == 'UPDATE' && has(object.metadata.annotations) && 'topics.dev/retired' in object.metadata.annotations",
    "request.operation == 'UPDATE' && request.resource.resource == 'persistentvolumeclaims' && !('topics.dev/takes-over' in object.metadata.annotations) && 'topics.dev/takes-over' in oldObject.metadata.annotations",
    "request.resource.resource == 'topicengines' && object.status.?lastTakeover.term.orValue(0) != oldObject.status.?lastTakeover.term.orValue(0)",
];

/// Has the API server refuse the operator these steps, so that it stops at exactly the first of them.
fn refuse(site: &Site, steps: &[&str]) {
    let name = &site.shop.0;
    let resources = ["persistentvolumeclaims", "statefulsets", "topicengines/status"];
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": resources});
    let refused = steps.iter().map(|step| json!({"expression": format!("!({step})")}));
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "ours", "expression": format!("request.userInfo.username == '{USER}' && request.namespace == '{name}'")}],
        "validations": Vec::from_iter(refused.chain([json!({"expression": "true"})])),
    });
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    for (kind, spec) in
        [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        site.shop.apply(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}));
    }
    // The API server loads policies once a second.
    std::thread::sleep(std::time::Duration::from_secs(2));
}

fn refusals(site: &Site) -> usize {
    let log =
        inside(&["sh", "-c", "grep -F 'denied request' \"$CLUSTER_STATE/log/audit.log\""], "");
    log.unwrap_or_default().matches(&format!("/namespaces/{}/", site.shop.0)).count()
}

fn replace_the_leader(site: &Site) {
    system(
        "delete pods --selector app.kubernetes.io/name=topics-operator --grace-period 0 --force",
    );
    // Its successor would otherwise wait for the Lease to run out, which other tests cover.
    system("delete lease topics-operator --ignore-not-found");
    until_operator_has(2, &site.shop.0);
}

#[test]
#[ignore = "needs the cluster, and weed on the PATH"]
fn a_new_leader_finishes_a_handover_and_a_failover_from_each_of_their_steps() {
    let site = Site::start("leader", 8, 3, json!({}));
    for kind in ["Handover", "Failover"] {
        refuse(&site, &STEPS);
        site.takeover(kind, || {
            let mut before = refusals(&site);
            if kind == "Handover" {
                site.drain()
            } else {
                _ = cluster(&format!("worker kill {}", site.worker()))
            }
            for step in 1..=STEPS.len() {
                until("the step to be refused", || refusals(&site) > before);
                replace_the_leader(&site);
                refuse(&site, &STEPS[step..]);
                before = refusals(&site);
            }
        });
        site.shop.call("paid", Some(one_record())).unwrap();
    }
    let page = site.shop.call("paid/diff", Some(json!({}))).unwrap();
    assert_eq!((page["records"].as_array().unwrap().len(), &page["tombstone"]), (2, &json!(null)));
    until("only the claims that are needed", || {
        site.claims() == ["topics-default.1", "topics-default.2"]
    });
    run(&format!(
        "kubectl delete validatingadmissionpolicy,validatingadmissionpolicybinding {}",
        site.shop.0
    ))
    .unwrap();
}
