//! Writes an OCI image with one program in it, as an archive that containerd, Docker and Podman can load.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::cargo::Arch;

pub struct Image<'a> {
    /// With its registry and its tag.
    pub name: &'a str,
    pub arch: Arch,
    /// A static binary. It goes in `/usr/bin`, under the first word of `entrypoint`.
    pub program: &'a Path,
    pub entrypoint: &'a [&'a str],
    pub arguments: &'a [&'a str],
}

type Archive = tar::Builder<Vec<u8>>;

impl Image<'_> {
    pub fn archive(&self) -> Result<Vec<u8>> {
        let mut layer = Archive::new(Vec::new());
        let program = fs::read(self.program).with_context(|| format!("cannot read {}", self.program.display()))?;
        ["usr/", "usr/bin/"].into_iter().try_for_each(|directory| add(&mut layer, directory, &[]))?;
        add(&mut layer, &format!("usr/bin/{}", self.entrypoint[0]), &program)?;

        let mut archive = Archive::new(Vec::new());
        let mut blob = |kind: &str, bytes: &[u8]| -> Result<(Value, String)> {
            let digest = format!("{:x}", Sha256::digest(bytes));
            let (path, kind) = (format!("blobs/sha256/{digest}"), format!("application/vnd.oci.image.{kind}"));
            add(&mut archive, &path, bytes)?;
            Ok((json!({ "mediaType": kind, "digest": format!("sha256:{digest}"), "size": bytes.len() }), path))
        };
        let (layer, layer_path) = blob("layer.v1.tar", &layer.into_inner()?)?;
        let config = json!({
            "architecture": self.arch.name(),
            "os": "linux",
            "config": { "Entrypoint": self.entrypoint, "Cmd": self.arguments, "Env": ["PATH=/usr/bin"] },
            "rootfs": { "type": "layers", "diff_ids": [layer["digest"]] },
        });
        let (config, config_path) = blob("config.v1+json", config.to_string().as_bytes())?;
        let kind = "application/vnd.oci.image.manifest.v1+json";
        let manifest = json!({ "schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer] });
        let (mut manifest, _) = blob("manifest.v1+json", manifest.to_string().as_bytes())?;
        manifest["annotations"] =
            json!({ "io.containerd.image.name": self.name, "org.opencontainers.image.ref.name": self.name });
        let indexes = [
            ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
            ("index.json", json!({ "schemaVersion": 2, "manifests": [manifest] })),
            // Docker before 25 reads only this.
            ("manifest.json", json!([{ "Config": config_path, "RepoTags": [self.name], "Layers": [layer_path] }])),
        ];
        indexes.into_iter().try_for_each(|(path, json)| add(&mut archive, path, json.to_string().as_bytes()))?;
        Ok(archive.into_inner()?)
    }
}

/// Owned by root and undated, so that the same program always gives the same image.
fn add(archive: &mut Archive, path: &str, bytes: &[u8]) -> Result<()> {
    let mut header = tar::Header::new_ustar();
    header.set_entry_type(if path.ends_with('/') { tar::EntryType::Directory } else { tar::EntryType::Regular });
    header.set_size(bytes.len() as u64);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    Ok(archive.append_data(&mut header, path, bytes)?)
}
