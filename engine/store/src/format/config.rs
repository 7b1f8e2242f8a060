//! How a config is stored.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use topics_protocol::TopicConfig;

/// A config on disk. It is JSON, so that a field added later reads as its default.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredConfig<T = TopicConfig>(pub Arc<T>);

impl<T> From<Arc<T>> for StoredConfig<T> {
    fn from(config: Arc<T>) -> Self {
        StoredConfig(config)
    }
}

impl<T> From<StoredConfig<T>> for Arc<T> {
    fn from(stored: StoredConfig<T>) -> Self {
        stored.0
    }
}

impl<T: Serialize> Serialize for StoredConfig<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(&self.0).map_err(ser::Error::custom)?)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for StoredConfig<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&str>::deserialize(deserializer)?;
        serde_json::from_str(json).map(StoredConfig).map_err(de::Error::custom)
    }
}
