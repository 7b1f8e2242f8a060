//! Clients of S3, Google Cloud Storage and Azure Blob Storage, set up from variables and files.

mod azure;
mod google;
mod s3;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use object_store::prefix::PrefixStore;
use object_store::{Certificate, ClientConfigKey, ClientOptions, ObjectStore, RetryConfig};

/// As a variable it names a file. Among credentials it is that file. All three clouds use it.
const CA_BUNDLE: &str = "AWS_CA_BUNDLE";
/// It counts from a request's first try, so it must outlast a stall.
const RETRY_FOR: Duration = Duration::from_secs(300);
/// The longest pause in a download, and the longest that one part of an upload may take.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

/// How to reach an object store.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    /// Each file in it stands for the variable of its name, as in a mounted Secret.
    pub credentials: Option<&'a Path>,
    /// How often the client itself repeats a request that fails.
    pub max_retries: usize,
}

/// The objects under `bucket/path`. It makes no request.
pub(crate) fn connect(
    scheme: &str,
    place: &str,
    access: Access<'_>,
) -> Result<Arc<dyn ObjectStore>> {
    ensure!(
        ["s3", "gs", "az"].contains(&scheme),
        "a location is s3://, gs://, az:// or a directory, not {scheme:?}"
    );
    let (bucket, path) = place.split_once('/').unwrap_or((place, ""));
    ensure!(!bucket.is_empty() && !bucket.contains('@'), "expected {scheme}://bucket/path");
    ensure!(is_name(bucket), "{bucket:?} is not the name of a bucket");
    // It fails only if there is one already.
    #[expect(
        deprecated,
        reason = "for lacking post-quantum key exchange; the operator uses it too"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let objects: Box<dyn ObjectStore> = match scheme {
        "gs" => Box::new(google::connect(bucket, access)?),
        "az" => Box::new(azure::connect(bucket, access)?),
        _ => Box::new(s3::connect(bucket, access)?),
    };
    Ok(Arc::new(PrefixStore::new(objects, object_store::path::Path::parse(path)?)))
}

impl Access<'_> {
    /// The files among the credentials whose names start with `prefix` and are settings of the client.
    fn settings<Key: FromStr>(self, prefix: &str) -> Result<Vec<(Key, String)>> {
        let list = |path| std::fs::read_dir(path).with_context(|| format!("cannot read {path:?}"));
        let mut settings = Vec::new();
        for file in self.credentials.map(list).transpose()?.into_iter().flatten() {
            let path = file?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            if let Some(key) = name.parse().ok().filter(|_| name.starts_with(prefix)) {
                let text = std::fs::read_to_string(&path)
                    .with_context(|| format!("cannot read {path:?}"))?;
                settings.push((key, text.trim_start_matches('\u{feff}').trim().to_owned()));
            }
        }
        Ok(settings)
    }

    /// These take the place of the client's own options, so those of `given` that count are carried over.
    fn client_options(
        self,
        allows_http: bool,
        given: impl Fn(ClientConfigKey) -> Option<String>,
    ) -> Result<ClientOptions> {
        let bundle = self.credentials.map(|it| it.join(CA_BUNDLE)).filter(|it| it.exists());
        let bundle = bundle.or(std::env::var_os(CA_BUNDLE).map(PathBuf::from));
        let mut options = ClientOptions::new()
            .with_allow_http(allows_http)
            .with_timeout_disabled()
            .with_read_timeout(STALL_TIMEOUT);
        for key in [
            ClientConfigKey::ProxyUrl,
            ClientConfigKey::ProxyCaCertificate,
            ClientConfigKey::ProxyExcludes,
        ] {
            if let Some(value) = given(key).filter(|value| !value.is_empty()) {
                options = options.with_config(key, value);
            }
        }
        trusting_roots(options, bundle)
    }

    fn retries(self) -> RetryConfig {
        RetryConfig {
            max_retries: self.max_retries,
            retry_timeout: RETRY_FOR,
            ..RetryConfig::default()
        }
    }
}

/// The clients panic at what does not fit in a URL or a header, so that is checked first.
fn is_name(text: &str) -> bool {
    text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it))
}

fn check_header_value(variable: &str, value: Option<String>) -> Result<()> {
    let is_plain = value.is_none_or(|it| it.bytes().all(|it| it.is_ascii_graphic()));
    ensure!(is_plain, "{variable} holds a space, a line break or a character outside ASCII");
    Ok(())
}

/// Checks an endpoint, if one is set, and says whether it goes without TLS.
fn is_plain_http(variable: &str, endpoint: Option<String>) -> Result<bool> {
    let Some(endpoint) = endpoint else { return Ok(false) };
    let is_url = reqwest::Url::parse(&endpoint).is_ok() && endpoint.parse::<http::Uri>().is_ok();
    match endpoint.split_once("://") {
        Some((scheme @ ("http" | "https"), _)) if is_url => Ok(scheme == "http"),
        _ => bail!("{variable} must be a URL that begins with https:// or http://"),
    }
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
