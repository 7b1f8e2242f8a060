//! The settings of a client of Google Cloud Storage.

use anyhow::Result;
use object_store::gcp::{GoogleCloudStorage, GoogleCloudStorageBuilder, GoogleConfigKey as Key};

use super::{Access, check_header_value, is_plain_http};

/// With no key, the client uses the pod's own identity, which GKE gives through its metadata server.
pub(super) fn connect(bucket: &str, access: Access<'_>) -> Result<GoogleCloudStorage> {
    let mut builder = GoogleCloudStorageBuilder::from_env();
    for (key, value) in access.settings("google_")? {
        builder = builder.with_config(key, value);
    }
    check_header_value("GOOGLE_BEARER_TOKEN", builder.get_config_value(&Key::BearerToken))?;
    let is_plain = is_plain_http("GOOGLE_BASE_URL", builder.get_config_value(&Key::BaseUrl))?;
    let options =
        access.client_options(is_plain, |key| builder.get_config_value(&Key::Client(key)))?;
    Ok(builder
        .with_bucket_name(bucket)
        .with_client_options(options)
        .with_retry(access.retries())
        .build()?)
}
