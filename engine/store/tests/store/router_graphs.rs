//! Any graph of routers, through power cuts: each record that was written reaches each topic once
//! for every way that leads there, or once in all where cycles are allowed.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::{collection, option};
use topics_protocol::Durability::{Disk, Fsync, Memory};
use topics_protocol::{Reason, RouterConfig, TagMatch, TopicConfig};
use topics_store::{Append, Route, RouterError};

use crate::against_model::seeded;
use crate::rig::{Content, Rig, batch};

const TOPICS: usize = 4;

/// Source, destination, and the one tag that passes.
type Edge = (usize, usize, Option<u8>);

#[derive(Clone, Debug)]
enum Step {
    Append(usize, Vec<u8>),
    Forward,
    Write,
    Commit,
    Flush,
    Sweep,
    Cut(u64),
}

fn steps() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (0..TOPICS, collection::vec(0..2u8, 1..5)).prop_map(|(topic, tags)| Step::Append(topic, tags)),
        6 => Just(Step::Forward),
        2 => Just(Step::Write),
        4 => Just(Step::Commit),
        1 => Just(Step::Flush),
        8 => Just(Step::Sweep),
        1 => any::<u64>().prop_map(Step::Cut),
    ]
}

/// The ways that visit no topic twice. With no tag, every router passes.
fn ways(edges: &[Edge], path: &[usize], to: usize, tag: Option<u8>) -> usize {
    let at = path[path.len() - 1];
    let open = |edge: &&Edge| {
        edge.0 == at && !path.contains(&edge.1) && edge.2.zip(tag).is_none_or(|(a, b)| a == b)
    };
    if at == to {
        1
    } else {
        edges
            .iter()
            .filter(open)
            .map(|edge| ways(edges, &[path, &[edge.1]].concat(), to, tag))
            .sum()
    }
}

/// Returns the routers that were accepted.
fn build(rig: &Rig, wanted: Vec<Edge>, allow_cycle: bool) -> Vec<Edge> {
    let mut edges = Vec::new();
    for (source, dest, tag) in wanted.into_iter().filter(|edge| edge.0 != edge.1) {
        let mut config = RouterConfig::between(&source.to_string(), &dest.to_string());
        (config.filter, config.allow_cycle) =
            (tag.map(|tag| TagMatch::Equal(tag.to_string())), allow_cycle);
        let put = rig.store.put_router(&edges.len().to_string(), Route::to(config), |_| true);
        let refused = !allow_cycle && ways(&edges, &[dest], source, None) > 0;
        assert_eq!(matches!(put, Err(RouterError::Cycle(_))), refused);
        edges.extend((!refused).then_some((source, dest, tag)));
    }
    rig.store.commit().unwrap();
    edges
}

fn run(wanted: Vec<Edge>, allow_cycle: bool, steps: Vec<Step>) {
    let mut rig = Rig::new();
    for (topic, class) in [Fsync, Fsync, Disk, Memory].into_iter().enumerate() {
        rig.put(&topic.to_string(), TopicConfig::of(class));
    }
    let edges = build(&rig, wanted, allow_cycle);
    // Each record's data is its place in this list.
    let mut written = Vec::new();
    for step in steps {
        match step {
            Step::Append(topic, tags) => {
                let content = |tag: u8| {
                    written.push((topic, tag));
                    Content {
                        data: (written.len() - 1).to_string(),
                        tag: Some(tag.to_string()),
                        ..Content::default()
                    }
                };
                let batch = batch(&Vec::from_iter(tags.into_iter().map(content)));
                let _appended = rig.store.append(&topic.to_string(), Append::of(&batch)).unwrap();
            }
            Step::Forward => _ = rig.store.forward(),
            Step::Write => rig.store.write_log().unwrap(),
            Step::Commit => rig.store.commit().unwrap(),
            Step::Flush => rig.store.flush().unwrap(),
            Step::Sweep => rig.store.sweep(),
            Step::Cut(seed) => {
                rig.disk.cut_power(|choices| seed as usize % choices);
                rig.reopen().unwrap();
            }
        }
    }
    rig.forward();

    let told = Vec::from_iter((0..TOPICS).map(|topic| rig.read_all(&topic.to_string(), 0)));
    let numbers = |topic: usize| {
        told[topic].records.iter().map(|it| it.content.data.parse::<usize>().unwrap())
    };
    for topic in 0..TOPICS {
        let mut copies = BTreeMap::new();
        numbers(topic).for_each(|number| *copies.entry(number).or_insert(0) += 1);
        for (number, &(origin, tag)) in written.iter().enumerate() {
            let survived = numbers(origin).any(|it| it == number);
            let ways = if survived { ways(&edges, &[origin], topic, Some(tag)) } else { 0 };
            let expected = if allow_cycle { ways.min(1) } else { ways };
            assert_eq!(
                copies.get(&number).copied().unwrap_or(0),
                expected,
                "record {number} in {topic}"
            );
        }
        for origin in (0..TOPICS).filter(|origin| ways(&edges, &[*origin], topic, None) == 1) {
            assert!(numbers(topic).filter(|number| written[*number].0 == origin).is_sorted());
            let may_have_lost = told[origin].gaps.iter().any(|gap| gap.2 == Reason::Crash);
            assert!(
                !may_have_lost || !told[topic].gaps.is_empty(),
                "{topic} was not told of {origin}'s gap"
            );
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_copy_is_made_exactly_once(
        edges in collection::vec((0..TOPICS, 0..TOPICS, option::weighted(0.3, 0..2u8)), 1..10),
        allow_cycle: bool,
        steps in collection::vec(steps(), 1..150),
    ) {
        run(edges, allow_cycle, steps);
    }
}
