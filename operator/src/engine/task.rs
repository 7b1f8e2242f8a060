//! Carrying out a [`Task`]: stopping the engine, running one of its commands on its volume, and starting
//! it again. Each step is in the status, so a new leader goes on where the last one was.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{LogParams, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use topics_crds::{EngineDetails, TASK, Task, TaskDetails, TaskOutcome, TopicEngine};

use super::health::{self, RUNNING_TASK};
use super::pod::{CONTAINER, claim_of};
use super::succession::Nodes;
use crate::cluster::Cluster;
use crate::names::{self, ENGINE_LABEL};
use crate::status::now_in_seconds;
use crate::verdict::{Phase, Step, Verdict};

/// One name for a whole namespace, so that the operator needs the right to read no other pod's log.
const POD: &str = "topics-task";
/// How long the engine has to stop, and the task to start.
const START_WITHIN: SignedDuration = SignedDuration::from_mins(3);
const END_WITHIN: SignedDuration = SignedDuration::from_hours(12);
const REFUSED: &str = "its pod is refused";
const MAX_LINES: i64 = 100;
const MAX_OUTPUT_BYTES: i64 = 64 << 10;

/// What one reconcile has seen of an engine.
pub struct Site<'a> {
    pub cluster: &'a Cluster,
    pub nodes: &'a Nodes,
    pub engine: &'a TopicEngine,
    /// Of the engine's pod.
    pub template: &'a Value,
    pub claim: &'a str,
    pub has_pod: bool,
    pub has_archive: bool,
    pub is_taking_over: bool,
}

fn end(task: &mut TaskDetails, outcome: TaskOutcome, why: impl Into<String>) {
    task.outcome = Some(outcome);
    task.output = vec![why.into()];
}

fn is_of(engine: &TopicEngine, pod: &Pod) -> bool {
    pod.labels().get(ENGINE_LABEL) == engine.metadata.name.as_ref()
}

/// The pod's phase, as it would be without any container that a mesh or a policy has added. Those run on.
fn phase_of_command(pod: &Pod) -> Option<&str> {
    let status = pod.status.as_ref()?;
    let command = status.container_statuses.iter().flatten().find(|it| it.name == CONTAINER);
    match command.and_then(|it| it.state.as_ref()?.terminated.as_ref()) {
        Some(ended) if ended.exit_code == 0 => Some("Succeeded"),
        Some(_) => Some("Failed"),
        None => status.phase.as_deref(),
    }
}

/// For an engine whose spec has become invalid. No pod can be made from that, so any task ends, and the
/// engine starts again as it was.
pub async fn abandon(
    cluster: &Cluster,
    nodes: &Nodes,
    engine: &TopicEngine,
    details: &mut EngineDetails,
) -> Step<()> {
    let Some(task) = &mut details.task else { return Ok(()) };
    if task.outcome.is_none() {
        end(task, TaskOutcome::Cancelled, "the TopicEngine's spec became invalid");
    }
    let namespace = engine.namespace().unwrap_or_default();
    if let Some(pod) =
        cluster.api::<Pod>(&namespace).get_opt(POD).await?.filter(|pod| is_of(engine, pod))
    {
        nodes.remove_pod(cluster, &pod).await?;
    }
    // While the task still has the volume's lock, the engine cannot open it, and is restarted.
    let sets = cluster.api::<StatefulSet>(&namespace);
    let name = names::of_engine(&engine.name_any());
    if sets.get_opt(&name).await?.and_then(|set| set.spec?.replicas) == Some(0) {
        sets.patch(&name, &PatchParams::default(), &Patch::Merge(json!({"spec": {"replicas": 1}})))
            .await?;
    }
    Ok(())
}

impl Site<'_> {
    fn pods(&self) -> Api<Pod> {
        self.cluster.api(&self.engine.namespace().unwrap_or_default())
    }

    /// Takes the next step of a task, if there is one. It returns why the engine must be stopped, if it must.
    pub async fn step(&self, details: &mut EngineDetails) -> Step<Option<Verdict>> {
        let request = self.engine.annotations().get(TASK);
        if request.is_none() && details.task.is_none() {
            return Ok(None);
        }
        let stopped = Phase::Reconciling.because(
            RUNNING_TASK,
            "the engine is stopped for a verify or a repair, and starts again by itself",
        );
        let found = self.pods().get_opt(POD).await?;
        let pod = found.as_ref().filter(|pod| is_of(self.engine, pod));

        if let Some(task) = details.task.as_mut().filter(|task| task.outcome.is_none()) {
            // The pod stays until the status has its outcome, or a failure to write that would run it again.
            match request {
                Some(request) if *request == task.request => self.advance(task, pod).await?,
                _ => end(task, TaskOutcome::Cancelled, "it was cancelled"),
            }
            if task.outcome == Some(TaskOutcome::Succeeded)
                && Task::of(&task.request) != Some(Task::DeleteSetAside)
            {
                details.damaged_topics.clear();
            }
            return Ok(Some(stopped));
        }
        if let Some(pod) = pod {
            self.nodes.remove_pod(self.cluster, pod).await?;
            // One on another volume holds up no successor.
            return Ok(Some(stopped).filter(|_| claim_of(pod) == Some(self.claim)));
        }
        let is_new =
            |request: &&String| details.task.as_ref().is_none_or(|last| last.request != **request);
        let Some(request) = request.filter(is_new) else { return Ok(None) };
        let task = details.task.insert(TaskDetails::new(request.clone(), now_in_seconds()));
        let refusal = match Task::of(request) {
            None => Some("there is no such task"),
            Some(_) if found.is_some() => {
                Some("another engine's task has the namespace's pod topics-task; wait for that")
            }
            Some(_) if self.is_taking_over => Some("the engine is being taken over"),
            Some(task) => task.refusal(self.has_archive),
        };
        refusal.inspect(|why| end(task, TaskOutcome::Failed, *why));
        Ok(Some(stopped).filter(|_| refusal.is_none()))
    }

    async fn advance(&self, task: &mut TaskDetails, pod: Option<&Pod>) -> Step<()> {
        let age = Timestamp::now().duration_since(task.started_at.0);
        let outcome = match pod.and_then(phase_of_command) {
            Some("Succeeded") => TaskOutcome::Succeeded,
            Some("Failed") => TaskOutcome::Failed,
            phase => {
                match phase {
                    _ if self.is_taking_over => {
                        end(task, TaskOutcome::Cancelled, "the engine is being taken over")
                    }
                    _ if age > END_WITHIN => end(
                        task,
                        TaskOutcome::Failed,
                        format!("it did not end within {END_WITHIN:#}"),
                    ),
                    Some("Running") => task.output = self.last_lines(1).await,
                    None if age > START_WITHIN
                        && !self.has_pod
                        && !task.output.iter().any(|it| it.starts_with(REFUSED)) =>
                    {
                        end(
                            task,
                            TaskOutcome::Failed,
                            "its pod was removed before it had ended; run it again",
                        )
                    }
                    _ if age > START_WITHIN => {
                        let cause = health::trouble_of(self.claim, pod)
                            .map(|it| it.message)
                            .or(task.output.pop());
                        let cause = cause.as_deref().unwrap_or("the engine's pod did not stop");
                        end(
                            task,
                            TaskOutcome::Failed,
                            format!("it did not start within {START_WITHIN:#}: {cause}"),
                        );
                    }
                    _ if pod.is_none() && !self.has_pod => self.start(task).await?,
                    _ => {}
                }
                return Ok(());
            }
        };
        task.outcome = Some(outcome);
        task.output = self.last_lines(MAX_LINES).await;
        Ok(())
    }

    /// The pod is the engine's own, with a command in place of serving.
    async fn start(&self, task: &mut TaskDetails) -> Step<()> {
        let mut pod = self.template.clone();
        let metadata = &mut pod["metadata"];
        metadata["name"] = POD.into();
        metadata["ownerReferences"] = json!([self.engine.owner_ref(&())]);
        // So that no Service sends it requests, and nothing scrapes it.
        metadata["labels"]["app.kubernetes.io/name"] = POD.into();
        metadata["annotations"]["prometheus.io/scrape"] = "false".into();
        pod["spec"]["restartPolicy"] = "Never".into();
        // Each command may be killed at any point.
        pod["spec"]["terminationGracePeriodSeconds"] = 1.into();
        let container = &mut pod["spec"]["containers"][0];
        container["args"] = json!([Task::of(&task.request).map(Task::word)]);
        for of_a_server in ["readinessProbe", "livenessProbe", "ports"] {
            container[of_a_server].take();
        }
        let pod = serde_json::from_value(pod).map_err(Verdict::unexpected)?;
        match self.pods().create(&PostParams::default(), &pod).await {
            // A quota may still count the engine's pod, so it is tried again.
            Err(kube::Error::Api(status)) => {
                task.output = vec![format!("{REFUSED}: {}", status.message)]
            }
            created => _ = created?,
        }
        Ok(())
    }

    /// A log that cannot be read must not keep the engine stopped.
    async fn last_lines(&self, count: i64) -> Vec<String> {
        let which = LogParams {
            container: Some(CONTAINER.into()),
            tail_lines: Some(count),
            limit_bytes: Some(MAX_OUTPUT_BYTES),
            ..Default::default()
        };
        match self.pods().logs(POD, &which).await {
            Ok(log) => log.lines().map(str::to_owned).collect(),
            Err(error) => vec![format!("its output cannot be read: {}", Verdict::from(error))],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_has_ended_though_an_added_container_runs_on() {
        for (state, expected) in [
            (json!({"running": {}}), "Running"),
            (json!({"terminated": {"exitCode": 0}}), "Succeeded"),
            (json!({"terminated": {"exitCode": 1}}), "Failed"),
        ] {
            let containers = json!([{"name": "proxy", "state": {"running": {}}}, {"name": CONTAINER, "state": state}]);
            let pod = json!({"status": {"phase": "Running", "containerStatuses": containers}});
            assert_eq!(phase_of_command(&serde_json::from_value(pod).unwrap()), Some(expected));
        }
    }
}
