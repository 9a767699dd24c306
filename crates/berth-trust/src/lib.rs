//! Who may be part of a cluster: its certificate authority, the nodes' credentials, and mutual TLS.
//!
//! In a state directory, `ca.crt` is public. Everything under `keys/` is for its owner alone.

mod authority;
mod identity;
mod tls;

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::Context;
pub use authority::{Authority, Member, Token};
pub use identity::Identity;
pub use tls::{Acceptor, ClientStream, Peer, Pin, ServerStream, dial};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

pub const KEYS: &str = "keys";
pub const CA_CERTIFICATE: &str = "ca.crt";

/// Whether the directory belongs to a cluster that spans machines.
pub fn is_networked(dir: &Path) -> bool {
    dir.join(CA_CERTIFICATE).exists()
}

fn read(path: &Path) -> anyhow::Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn certificate(pem: &str) -> anyhow::Result<CertificateDer<'static>> {
    CertificateDer::from_pem_slice(pem.as_bytes()).context("a certificate is damaged")
}

/// Replaces the file whole or not at all, and syncs it.
fn save(path: &Path, text: &str, mode: u32) -> anyhow::Result<()> {
    let write = || {
        let dir = path.parent().unwrap_or(path);
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
        file.persist(path)?.sync_all()?;
        File::open(dir)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
