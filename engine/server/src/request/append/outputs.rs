//! The `append` of an ack or a commit: a list of appends, each with its topic.

use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use topics_protocol::relay::{Attempt, MAX_OUTPUTS};
use topics_protocol::{ApiError, Expect, ExpectRequest, TopicConfig};
use topics_store::{Append, Batch, Output};

use super::{BodySeed, NewRecord, Transport};
use crate::access::Scope;
use crate::caller::Caller;
use crate::request::{JsonBody, json};

#[derive(JsonSchema)]
#[schemars(rename = "{Rest}WithAppend", deny_unknown_fields)]
#[expect(dead_code, reason = "it exists for its schema")]
pub(crate) struct WithOutputs<Rest> {
    /// Records for topics of the same engine. They are written together with the rest, or nothing happens.
    #[schemars(length(max = MAX_OUTPUTS))]
    append: Option<Vec<OutputShape>>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(JsonSchema)]
#[schemars(rename = "Output", deny_unknown_fields)]
#[expect(dead_code, reason = "it exists for its schema")]
struct OutputShape {
    #[schemars(pattern(topics_protocol::NAME_PATTERN))]
    topic: String,
    #[schemars(length(min = 1))]
    records: Vec<NewRecord<'static>>,
    /// For the records that name none.
    node: Option<String>,
    expect: Option<ExpectRequest>,
}

struct Encoded {
    topic: String,
    batch: Batch,
    expect: Option<Expect>,
    create_with: Option<TopicConfig>,
    is_new: bool,
}

/// The outputs of one step, checked and encoded.
#[derive(Default)]
pub(crate) struct Outputs(Vec<Encoded>);

impl Outputs {
    /// The length of the list must have been checked. The caller needs the right to write to each topic.
    pub fn read(caller: &Caller, body: &JsonBody) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct List<'a> {
            #[serde(borrow)]
            append: Vec<&'a RawValue>,
        }
        let List { append } = body.with_text(|text| json::parse(text, PhantomData))?;
        let read = |(at, entry): (usize, &RawValue)| {
            Encoded::read(caller, body, entry.get()).map_err(|mut error| {
                error.message = format!("append[{at}]: {}", error.message);
                error
            })
        };
        append.into_iter().enumerate().map(read).collect::<Result<_, _>>().map(Outputs)
    }

    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|output| &*output.topic)
    }

    /// The topics that did not exist when it was read.
    pub fn new_topics(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|output| output.is_new).map(|output| &*output.topic)
    }

    /// Each takes one of the numbers that a sidecar's attempt stands for.
    pub fn for_store<'a>(
        &'a self,
        caller: &'a Caller,
        attempt: Option<Attempt>,
    ) -> Vec<Output<'a>> {
        let output = |(at, encoded): (u64, &'a Encoded)| {
            let mut append = Append::of(&encoded.batch);
            append.attempt =
                attempt.map(|first| Attempt { number: first.number.saturating_add(at), ..first });
            append.expect = encoded.expect.as_ref();
            append.create_with = encoded.create_with.as_ref();
            append.creator = &caller.grant.creator;
            Output::new(&encoded.topic, append)
        };
        (0..).zip(&self.0).map(output).collect()
    }
}

impl Encoded {
    fn read(caller: &Caller, body: &JsonBody, text: &str) -> Result<Self, ApiError> {
        let limits = &caller.app.settings.limits;
        let seed = BodySeed { max_records: limits.max_batch_records, transport: Transport::Step };
        let mut fields = body.work_on(|| json::parse(text, seed))?;
        let topic = fields
            .topic
            .take()
            .ok_or_else(|| ApiError::invalid("it needs a topic"))?
            .0
            .into_owned();
        caller.check_topic(&topic, Scope::Write)?;
        let create_with = caller.may_create(&topic).then(TopicConfig::default);
        let is_new = !caller.store.exists(&topic);
        if is_new && create_with.is_none() {
            return Err(caller.missing(&topic));
        }
        let expect = caller.expectation(fields.expect.take())?;
        Ok(Encoded {
            batch: fields.encode_part(body, text.len(), limits)?,
            topic,
            expect,
            create_with,
            is_new,
        })
    }
}
