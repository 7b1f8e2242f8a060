//! Does to an embedded store what the operator does to an engine.

use anyhow::{Context, Result};
use topics_crds::{Declaration, ROUTE_PREFIX};
use topics_protocol::TopicType;
use topics_store::{Configure, Route, Store};

pub struct Declared {
    pub name: String,
    pub declaration: Declaration,
    /// The file and document, for messages.
    pub origin: String,
}

pub fn apply(store: &Store, topics: &[Declared]) -> Result<()> {
    // Old routes go before new ones come, or one that was turned round would close a cycle.
    for step in [configure, remove_readers, add_readers] {
        for topic in topics {
            step(store, topic)
                .with_context(|| format!("{}: Topic {}", topic.origin, topic.name))?;
        }
        // Stands for every ticket of the step, and shows new topics to the next.
        store.flush()?;
    }
    Ok(())
}

fn configure(store: &Store, Declared { name, declaration, .. }: &Declared) -> Result<()> {
    let dropped =
        store.configure(name, Configure::to(declaration.config.clone()))?.would_drop.records;
    if dropped > 0 {
        eprintln!("{name}: the new retention evicted {dropped} records");
    }
    Ok(())
}

fn remove_readers(store: &Store, Declared { name, declaration, .. }: &Declared) -> Result<()> {
    let is_dropped = |router: &str, _: &_| !declaration.routers.contains_key(router);
    for router in store.routers(&format!("{ROUTE_PREFIX}{name}->"), None, usize::MAX, is_dropped) {
        let _flushed_later = store.delete_router(&router.router, |_| true)?;
    }
    if declaration.config.kind == TopicType::Log {
        for group in store.groups(name, "", None, usize::MAX)? {
            if group.config.declared && !declaration.groups.contains_key(&group.group) {
                let _flushed_later = store.delete_group(name, &group.group)?;
            }
        }
    }
    Ok(())
}

fn add_readers(store: &Store, Declared { name, declaration, .. }: &Declared) -> Result<()> {
    for (router, config) in &declaration.routers {
        let _flushed_later = store.put_router(router, Route::to(config.clone()), |_| true)?;
    }
    for (group, (config, start)) in &declaration.groups {
        let _flushed_later = store.put_group(name, group, config.clone(), *start)?;
    }
    Ok(())
}
