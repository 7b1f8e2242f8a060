use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig};

const RETRY_FOR: Duration = Duration::from_secs(30);
/// As a variable it names a file. Among credentials it is that file.
const CA_BUNDLE: &str = "AWS_CA_BUNDLE";
const MAX_RETRIES: usize = 5;
/// A transfer may take as long as it needs, while it moves.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

/// Where backups are kept.
#[derive(Clone)]
pub struct Location {
    pub(crate) objects: Arc<dyn ObjectStore>,
}

impl Location {
    /// `url` is `s3://bucket/path`, `file:///path` or a path. It makes no request, and creates a
    /// missing directory only if `create`.
    pub fn open(url: &str, create: bool) -> Result<Self> {
        Location::open_with(url, create, None)
    }

    /// Each file in `credentials` stands for the `AWS_` variable of its name, as in a mounted Secret.
    pub fn open_with(
        url: &str,
        create: bool,
        credentials: Option<&std::path::Path>,
    ) -> Result<Self> {
        let objects: Arc<dyn ObjectStore> = match url.split_once("://").unwrap_or(("file", url)) {
            ("s3", rest) => {
                let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
                ensure!(!bucket.is_empty() && !bucket.contains('@'), "expected s3://bucket/path");
                Arc::new(PrefixStore::new(s3(bucket, credentials)?.build()?, Path::parse(path)?))
            }
            ("file", path) => {
                ensure!(!path.is_empty(), "the backup location is empty");
                let made = if create {
                    std::fs::create_dir_all(path)
                } else {
                    std::fs::read_dir(path).map(drop)
                };
                made.with_context(|| format!("cannot use the directory {path:?}"))?;
                let files = LocalFileSystem::new_with_prefix(path)?;
                Arc::new(files.with_fsync(true).with_automatic_cleanup(true))
            }
            (scheme, _) => {
                bail!("a backup goes to s3://bucket/path or a directory, not to {scheme:?}")
            }
        };
        Ok(Location { objects })
    }
}

fn s3(bucket: &str, credentials: Option<&std::path::Path>) -> Result<AmazonS3Builder> {
    // It fails only if there is one already.
    #[expect(
        deprecated,
        reason = "for lacking post-quantum key exchange; the operator uses it too"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = AmazonS3Builder::from_env();
    for file in credentials.map(std::fs::read_dir).transpose()?.into_iter().flatten() {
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
    // With none of these it would ask an instance's metadata address, and take long to fail.
    let sources = [
        Key::AccessKeyId,
        Key::WebIdentityTokenFile,
        Key::ContainerCredentialsRelativeUri,
        Key::ContainerCredentialsFullUri,
        Key::MetadataEndpoint,
    ];
    ensure!(
        sources.iter().any(|key| builder.get_config_value(key).is_some()),
        "S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    );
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
