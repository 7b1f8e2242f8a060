//! These disturb the whole cluster, so `scripts/test` runs them one at a time, on a cluster of their own.

mod leader;
mod release;
mod trust;

use topics_testkit::until;

use crate::harness::run;

fn system(words: &str) -> String {
    run(&format!("kubectl -n topics-system {words}")).unwrap()
}

/// Until just so many of its pods are left, and the API server reaches them.
fn until_operator_has(replicas: usize, namespace: &str) {
    until("the operator", || {
        let pods = system("get pods --no-headers -l app.kubernetes.io/name=topics-operator");
        pods.lines().count() == replicas
            && pods.lines().all(|it| it.contains("1/1") && it.contains("Running"))
    });
    let probe = format!(
        "kubectl -n {namespace} run probe --image=none --labels=topics.dev/inject=true --dry-run=server"
    );
    until("the webhook", || replicas == 0 || !run(&probe).is_err_and(|it| it.contains("webhook")));
}
