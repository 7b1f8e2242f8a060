//! The settings of an S3 client, from variables and files.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{Certificate, ClientOptions, RetryConfig};

/// As a variable it names a file. Among credentials it is that file.
const CA_BUNDLE: &str = "AWS_CA_BUNDLE";
/// With the pauses between them, about half a minute.
const MAX_RETRIES: usize = 10;
/// It counts from a request's first try, so it must outlast a stall.
const RETRY_FOR: Duration = Duration::from_secs(300);
/// The longest pause in a download, and the longest that one part of an upload may take.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) fn configure(
    bucket: &str,
    credentials: Option<&std::path::Path>,
) -> Result<AmazonS3Builder> {
    // It fails only if there is one already.
    #[expect(
        deprecated,
        reason = "for lacking post-quantum key exchange; the operator uses it too"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = AmazonS3Builder::from_env();
    let list = |path| std::fs::read_dir(path).with_context(|| format!("cannot read {path:?}"));
    for file in credentials.map(list).transpose()?.into_iter().flatten() {
        let path = file?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if let Some(key) = name.parse().ok().filter(|_| name.starts_with("aws_")) {
            let text =
                std::fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"))?;
            builder = builder.with_config(key, text.trim_start_matches('\u{feff}').trim());
        }
    }
    let builder = builder.with_bucket_name(bucket);
    let bundle = credentials.map(|it| it.join(CA_BUNDLE)).filter(|it| it.exists());
    let bundle = bundle.or(std::env::var_os(CA_BUNDLE).map(PathBuf::from));
    check_credentials(&builder)?;
    check_syntax(&builder, bucket)?;
    let endpoints = [Key::Endpoint, Key::S3Endpoint].map(|key| builder.get_config_value(&key));
    let is_plain = endpoints.iter().flatten().any(|endpoint| endpoint.starts_with("http://"));
    let options = ClientOptions::new()
        .with_allow_http(is_plain)
        .with_timeout_disabled()
        .with_read_timeout(STALL_TIMEOUT);
    let retry = RetryConfig {
        max_retries: MAX_RETRIES,
        retry_timeout: RETRY_FOR,
        ..RetryConfig::default()
    };
    Ok(builder.with_client_options(trusting_roots(options, bundle)?).with_retry(retry))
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
fn check_syntax(builder: &AmazonS3Builder, bucket: &str) -> Result<()> {
    let is_name =
        |text: &str| text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it));
    ensure!(is_name(bucket), "{bucket:?} is not the name of a bucket");
    let value = |key| builder.get_config_value(&key);
    for region in [Key::Region, Key::DefaultRegion].into_iter().filter_map(value) {
        ensure!(is_name(&region), "AWS_REGION is not the name of a region: {region:?}");
    }
    for endpoint in [Key::Endpoint, Key::S3Endpoint].into_iter().filter_map(value) {
        let is_url =
            reqwest::Url::parse(&endpoint).is_ok() && endpoint.parse::<http::Uri>().is_ok();
        ensure!(
            is_url && ["http://", "https://"].iter().any(|it| endpoint.starts_with(it)),
            "AWS_ENDPOINT_URL must be a URL that begins with https:// or http://"
        );
    }
    for (key, name) in [(Key::AccessKeyId, "AWS_ACCESS_KEY_ID"), (Key::Token, "AWS_SESSION_TOKEN")]
    {
        let is_plain = value(key).is_none_or(|it| it.bytes().all(|it| it.is_ascii_graphic()));
        ensure!(is_plain, "{name} holds a space, a line break or a character outside ASCII");
    }
    Ok(())
}

/// The image has no certificates of its own, so the public roots are built in.
fn trusting_roots(options: ClientOptions, bundle: Option<PathBuf>) -> Result<ClientOptions> {
    let public =
        webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|root| Certificate::from_der(root));
    let mut roots = public.collect::<Result<Vec<_>, _>>()?;
    if let Some(path) = bundle {
        let bundle =
            std::fs::read(&path).with_context(|| format!("cannot read AWS_CA_BUNDLE, {path:?}"))?;
        roots.extend(Certificate::from_pem_bundle(&bundle)?);
    }
    Ok(roots
        .into_iter()
        .fold(options.with_no_system_certificates(true), ClientOptions::with_root_certificate))
}
