//! The settings of a client of Azure Blob Storage.

use anyhow::{Result, ensure};
use object_store::azure::{AzureConfigKey as Key, MicrosoftAzure, MicrosoftAzureBuilder};

use super::{Access, check_header_value, is_name, is_plain_http};

pub(super) fn connect(container: &str, access: Access<'_>) -> Result<MicrosoftAzure> {
    let mut builder = MicrosoftAzureBuilder::from_env();
    for (key, value) in access.settings("azure_")? {
        builder = builder.with_config(key, value);
    }
    let value = |key| builder.get_config_value(&key);
    ensure!(
        value(Key::AccountName).is_some_and(|name| is_name(&name)),
        "Azure needs the name of a storage account in AZURE_STORAGE_ACCOUNT_NAME"
    );
    // Without any of these, the client would ask an instance's metadata address.
    ensure!(
        [Key::AccessKey, Key::SasKey, Key::Token, Key::ClientId]
            .into_iter()
            .any(|key| value(key).is_some()),
        "Azure needs credentials: set AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_KEY, or the variables of an identity"
    );
    check_header_value("AZURE_STORAGE_TOKEN", value(Key::Token))?;
    let is_plain = is_plain_http("AZURE_STORAGE_ENDPOINT", value(Key::Endpoint))?;
    let options = access.client_options(is_plain, |key| value(Key::Client(key)))?;
    Ok(builder
        .with_container_name(container)
        .with_client_options(options)
        .with_retry(access.retries())
        .build()?)
}
