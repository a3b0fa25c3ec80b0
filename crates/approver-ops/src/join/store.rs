//! The kubelet's certificate folder. Its rotation needs `kubelet-client-current.pem` to be a
//! symlink to one file that holds both certificate and key.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use approver_core::NodeName;
use jiff::Timestamp;
use rcgen::{KeyPair, PublicKeyData};
use tempfile::{Builder, NamedTempFile};

use crate::output::write_private;

/// A pair with a long chain of CAs, and its link.
const ROOM: usize = 16 << 10;

pub(super) struct Store<'a> {
    folder: &'a Path,
    node: &'a NodeName,
}

impl<'a> Store<'a> {
    pub(super) fn new(folder: &'a Path, node: &'a NodeName) -> Self {
        Self { folder, node }
    }

    pub(super) fn current(&self) -> PathBuf {
        self.folder.join("kubelet-client-current.pem")
    }

    pub(super) fn is_valid(&self) -> bool {
        fs::read(self.current()).is_ok_and(|pair| self.is_usable(&pair) == Some(true))
    }

    /// Whether `pair` is an unexpired certificate for this node, with its key.
    fn is_usable(&self, pair: &[u8]) -> Option<bool> {
        let blocks = pem::parse_many(pair).ok()?;
        let find = |label: &str| blocks.iter().find(|block| block.tag().ends_with(label));
        let key = KeyPair::from_pem(&pem::encode(find("PRIVATE KEY")?)).ok()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(find("CERTIFICATE")?.contents()).ok()?;
        let name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
        Some(
            name.strip_prefix("system:node:") == Some(self.node.as_str())
                && certificate.public_key().raw == key.subject_public_key_info()
                && certificate.validity().not_after.timestamp() > Timestamp::now().as_second(),
        )
    }

    /// Takes the room for a pair until the file is dropped, so that no certificate is issued for a disk that is full.
    pub(super) fn reserve(&self) -> Result<NamedTempFile> {
        let reserve = || -> io::Result<NamedTempFile> {
            fs::create_dir_all(self.folder)?;
            let mut file = NamedTempFile::new_in(self.folder)?;
            file.write_all(&[b'#'; ROOM])?;
            file.as_file().sync_all()?;
            Ok(file)
        };
        reserve().with_context(|| format!("could not write to {}", self.folder.display()))
    }

    /// The pair is whole on disk before the link moves, and the link moves in one step.
    pub(super) fn save(&self, certificate: &[u8], key: &KeyPair) -> Result<()> {
        let pair = [certificate.trim_ascii_end(), b"\n", key.serialize_pem().as_bytes()].concat();
        ensure!(
            self.is_usable(&pair) == Some(true),
            "the issued certificate is expired, or is not for our key and name"
        );
        let stamp = Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S");
        let (name, current) = (format!("kubelet-client-{stamp}.pem"), self.current());
        write_private(&self.folder.join(&name), &pair)?;

        let link = || {
            if current.symlink_metadata().is_ok_and(|old| old.is_file()) {
                fs::hard_link(&current, self.folder.join(format!("kubelet-client-replaced-{stamp}.pem")))?;
            }
            Builder::new().make_in(self.folder, |path| symlink(&name, path))?.persist(&current)?;
            fs::File::open(self.folder)?.sync_all()
        };
        link().with_context(|| format!("could not link {}", current.display()))
    }
}
