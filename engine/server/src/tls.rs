//! The engine's certificates, which it reads again when their files change.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use rustls::ServerConfig;
use tokio::sync::watch;
use topics_service::follow;
use topics_service::tls::{self, Identity};

/// The files are read again when they change.
#[derive(Args, Clone)]
#[command(next_help_heading = "TLS")]
pub(crate) struct TlsSettings {
    /// Serve HTTPS, with this PEM certificate chain
    #[arg(long, env = "TOPICS_TLS_CERT_FILE", requires = "tls_key_file")]
    tls_cert_file: Option<PathBuf>,

    /// Its PEM private key
    #[arg(long, env = "TOPICS_TLS_KEY_FILE", requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,

    /// A client with a certificate from this authority is the operator, whose policy then decides what service accounts may do
    #[arg(long, env = "TOPICS_OPERATOR_CA_FILE", requires = "tls_cert_file")]
    operator_ca_file: Option<PathBuf>,
}

impl TlsSettings {
    pub fn has_operator(&self) -> bool {
        self.operator_ca_file.is_some()
    }

    pub fn follow(&self) -> Result<Option<watch::Receiver<Arc<ServerConfig>>>> {
        let paths = [&self.tls_cert_file, &self.tls_key_file, &self.operator_ca_file];
        let [Some(_), Some(_), _] = paths else { return Ok(None) };
        let followed = follow(paths.into_iter().flatten().cloned().collect(), |files| {
            tls::server(
                Identity { certificate: &files[0], key: &files[1] },
                files.get(2).map(Vec::as_slice),
            )
        });
        followed.map(Some)
    }
}
