//! Looking at topics, for every command that shows them.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use topics_crds::Topic;
use topics_protocol::{Activity, ErrorCode, GroupState, TopicState, TopicType};
use topics_store::Gap;

use crate::output::{Output, Status, warn};
use crate::reach::{Engine, Place, Role};

/// Each is a port-forward of its own.
const AT_ONCE: usize = 4;

#[derive(Serialize)]
pub struct Look {
    pub namespace: String,
    pub engine: String,
    /// `Ready`, the reason that its Topic is not, `Open` or `Orphan`. Empty outside a cluster.
    pub status: String,
    pub message: String,
    #[serde(flatten)]
    pub state: TopicState,
    #[serde(flatten)]
    pub activity: Activity,
    pub groups: Vec<GroupState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gaps: Option<Vec<Gap>>,
}

pub const ORPHAN: &str = "Orphan";

pub struct Survey<'a> {
    place: &'a Place,
    everywhere: bool,
    only: Option<&'a str>,
    engines: Vec<Engine>,
    pub with_gaps: bool,
}

#[derive(Default)]
pub struct Seen {
    pub looks: Vec<Look>,
    /// One engine that is down hides no other's topics.
    pub failures: Vec<anyhow::Error>,
}

impl<'a> Survey<'a> {
    pub async fn of(place: &'a Place, everywhere: bool, only: Option<&'a str>) -> Result<Self> {
        let engines = match only {
            Some(topic) => vec![place.holder(topic, Role::Viewer).await?],
            None => place.engines(everywhere, Role::Viewer).await?,
        };
        Ok(Survey { place, everywhere, only, engines, with_gaps: false })
    }

    pub async fn take(&self) -> Result<Seen> {
        let mut declared = BTreeMap::new();
        if let Place::Cluster(cluster) = self.place {
            for topic in cluster.list::<Topic>(self.everywhere).await? {
                let key = (
                    topic.namespace().unwrap_or_default(),
                    topic.spec.engine_name().to_owned(),
                    topic.name_any(),
                );
                declared.insert(key, topic);
            }
        }
        let mut seen = Seen::default();
        let mut answers = stream::iter(&self.engines)
            .map(|it| self.ask(it))
            .buffered(AT_ONCE)
            .zip(stream::iter(&self.engines));
        while let Some((answer, engine)) = answers.next().await {
            for mut look in answer.map_err(|error| seen.failures.push(error)).unwrap_or_default() {
                let key = (look.namespace.clone(), look.engine.clone(), look.state.topic.clone());
                (look.status, look.message) =
                    status(engine, &key.2, declared.remove(&key).as_ref());
                seen.looks.push(look);
            }
        }
        for ((namespace, _, name), topic) in
            declared.iter().filter(|(key, _)| self.only.is_none_or(|it| it == key.2))
        {
            let ready = topic.status.as_ref().and_then(|it| it.summary());
            let why = ready.map_or("the operator has not seen it".into(), |it| {
                format!("{}: {}", it.reason, it.message)
            });
            if !topic.status.as_ref().is_some_and(|it| it.is("Ready")) {
                seen.failures.push(anyhow!("Topic {namespace}/{name} is not being served: {why}"));
            }
        }
        seen.looks
            .sort_by(|a, b| (&a.namespace, &a.state.topic).cmp(&(&b.namespace, &b.state.topic)));
        Ok(seen)
    }

    async fn ask(&self, engine: &Engine) -> Result<Vec<Look>> {
        if let Some(topic) = self.only {
            return Ok(vec![self.look(engine, topic).await?]);
        }
        let look = async |topic: String| match self.look(engine, &topic).await {
            // It has gone since the list.
            Err(error) if Engine::code(&error) == Some(ErrorCode::TopicNotFound) => Ok(None),
            looked => looked.map(Some),
        };
        let looks: Vec<_> =
            stream::iter(engine.topics().await?).map(look).buffered(AT_ONCE).try_collect().await?;
        Ok(looks.into_iter().flatten().collect())
    }

    async fn look(&self, engine: &Engine, topic: &str) -> Result<Look> {
        #[derive(Deserialize)]
        struct Gaps {
            gaps: Vec<Gap>,
        }
        let state = engine.state(topic).await?;
        let activity = engine.get(&format!("{topic}/activity")).await?;
        let mut groups = Vec::new();
        let mut gaps = None;
        if state.kind == TopicType::Log {
            groups = engine.list(&format!("{topic}/groups"), "groups").await?;
        }
        if self.with_gaps {
            gaps = Some(engine.get::<Gaps>(&format!("{topic}/gaps")).await?.gaps);
        }
        let namespace = engine.namespace.clone();
        let engine = engine.name.clone();
        Ok(Look {
            namespace,
            engine,
            status: Default::default(),
            message: Default::default(),
            state,
            activity,
            groups,
            gaps,
        })
    }
}

fn status(engine: &Engine, name: &str, topic: Option<&Topic>) -> (String, String) {
    let alone = |status: &str| (status.to_owned(), String::new());
    match topic.map(|it| it.status.as_ref()?.summary()) {
        Some(Some(ready)) if ready.status == "True" => alone("Ready"),
        Some(Some(ready)) => (ready.reason.clone(), ready.message.clone()),
        Some(None) => alone("New"),
        None if engine.name.is_empty() => alone(""),
        None if engine.open_prefix(name).is_some() => alone("Open"),
        None => alone(ORPHAN),
    }
}

impl Seen {
    /// Lists what was found, and then what could not be looked at.
    pub fn list(
        &self,
        output: Output,
        items: &[impl Serialize],
        what: &str,
        lines: impl FnOnce() -> Vec<String>,
    ) -> Result<Status> {
        // "No gaps found" would be false comfort when an engine did not answer.
        let none = self.failures.is_empty().then(|| format!("No {what} found."));
        output.items(items, none, lines)?;
        Ok(self.report_failures())
    }

    /// Call it after showing what there is.
    pub fn report_failures(&self) -> Status {
        self.failures.iter().for_each(warn);
        Status::failed_if(!self.failures.is_empty())
    }
}

impl Look {
    /// Of the queue, or of the group that is nearest to a loss.
    pub fn seconds_to_loss(&self) -> Option<f64> {
        let of_queue = self.state.queue_loss.and_then(|it| it.seconds_to_loss);
        self.groups.iter().filter_map(|it| it.seconds_to_loss).chain(of_queue).reduce(f64::min)
    }

    /// Of the queue, or of the group that lost something last.
    pub fn last_loss_ts(&self) -> Option<u64> {
        let of_queue = self.state.queue_loss.and_then(|it| it.last_loss_ts);
        self.groups.iter().filter_map(|it| it.last_loss_ts).chain(of_queue).max()
    }
}
