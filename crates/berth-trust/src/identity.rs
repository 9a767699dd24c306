//! A node's side: its key, its certificate, and where its controller is.

use std::path::{Path, PathBuf};

use anyhow::Context;
use rcgen::{KeyPair, PublicKeyData};
use tokio_rustls::rustls::pki_types::CertificateDer;

use crate::{CA_CERTIFICATE, KEYS, Peer, Pin, certificate, read, save};

pub struct Identity {
    pub name: String,
    /// `HOST:PORT`.
    pub controller: String,
    pub authority: Pin,
    pub(crate) key: KeyPair,
    pub(crate) certificate: CertificateDer<'static>,
}

fn path(dir: &Path, file: &str) -> PathBuf {
    dir.join(KEYS).join(file)
}

impl Identity {
    pub fn is_in(dir: &Path) -> bool {
        path(dir, "node.crt").exists()
    }

    /// The key is made once and never leaves the node.
    pub fn public_key(dir: &Path) -> anyhow::Result<Vec<u8>> {
        let path = path(dir, "node.key");
        if !path.exists() {
            save(&path, &KeyPair::generate()?.serialize_pem(), 0o600)?;
        }
        Ok(KeyPair::from_pem(&read(&path)?)?.subject_public_key_info())
    }

    pub fn save_cluster(dir: &Path, controller: &str, authority: &str) -> anyhow::Result<()> {
        save(&path(dir, "controller"), &format!("{controller}\n"), 0o600)?;
        save(&dir.join(CA_CERTIFICATE), authority, 0o644)
    }

    pub fn save_certificate(dir: &Path, certificate: &str) -> anyhow::Result<()> {
        save(&path(dir, "node.crt"), certificate, 0o600)
    }

    pub fn load(dir: &Path) -> anyhow::Result<Self> {
        let own = certificate(&read(&path(dir, "node.crt"))?)?;
        Ok(Self {
            name: Peer::of(&own).context("the node's certificate is damaged: join it again")?.name,
            controller: read(&path(dir, "controller"))?.trim().into(),
            authority: Pin::of(&certificate(&read(&dir.join(CA_CERTIFICATE))?)?),
            key: KeyPair::from_pem(&read(&path(dir, "node.key"))?)?,
            certificate: own,
        })
    }
}
