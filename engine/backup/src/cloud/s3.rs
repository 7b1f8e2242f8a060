//! The settings of an S3 client, from variables and files.

use anyhow::{Result, ensure};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};

use super::{Access, check_header_value, is_name, is_plain_http};

pub(super) fn connect(bucket: &str, access: Access<'_>) -> Result<AmazonS3> {
    let mut builder = AmazonS3Builder::from_env();
    for (key, value) in access.settings("aws_")? {
        builder = builder.with_config(key, value);
    }
    let builder = builder.with_bucket_name(bucket);
    check_credentials(&builder)?;
    check_syntax(&builder)?;
    let mut is_plain = false;
    for endpoint in [Key::Endpoint, Key::S3Endpoint].map(|key| builder.get_config_value(&key)) {
        is_plain |= is_plain_http("AWS_ENDPOINT_URL", endpoint)?;
    }
    let options =
        access.client_options(is_plain, |key| builder.get_config_value(&Key::Client(key)))?;
    Ok(builder
        // Objects are deleted one at a time anyway, and some servers have no bulk delete.
        .with_disable_bulk_delete(true)
        .with_client_options(options)
        .with_retry(access.retries())
        .build()?)
}

/// Without one whole set, the client would ask an instance's metadata address.
fn check_credentials(builder: &AmazonS3Builder) -> Result<()> {
    let sets: [&[Key]; 5] = [
        &[Key::AccessKeyId, Key::SecretAccessKey],
        &[Key::WebIdentityTokenFile, Key::RoleArn],
        &[Key::ContainerCredentialsRelativeUri],
        &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
        &[Key::MetadataEndpoint],
    ];
    ensure!(
        sets.iter().any(|set| set.iter().all(|key| builder.get_config_value(key).is_some())),
        "S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or all the variables of a role"
    );
    Ok(())
}

/// The client panics at what does not fit in a URL or a header.
fn check_syntax(builder: &AmazonS3Builder) -> Result<()> {
    let value = |key| builder.get_config_value(&key);
    for region in [Key::Region, Key::DefaultRegion].into_iter().filter_map(value) {
        ensure!(is_name(&region), "AWS_REGION is not the name of a region: {region:?}");
    }

    check_header_value("AWS_ACCESS_KEY_ID", value(Key::AccessKeyId))?;
    check_header_value("AWS_SESSION_TOKEN", value(Key::Token))
}
