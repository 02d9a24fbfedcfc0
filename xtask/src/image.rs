//! Writes an OCI image with one program in it, as an archive that containerd, Docker and Podman can load, or
//! an index of such images for several architectures.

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

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";

type Archive = tar::Builder<Vec<u8>>;

impl Image<'_> {
    pub fn archive(&self) -> Result<Vec<u8>> {
        let mut archive = Archive::new(Vec::new());
        let [manifest, config, layer] = self.add_blobs(&mut archive)?;
        // Docker before 25 reads only this.
        let listing = json!([{ "Config": path_of(&config), "RepoTags": [self.name], "Layers": [path_of(&layer)] }]);
        add(&mut archive, "manifest.json", listing.to_string().as_bytes())?;
        finish(archive, self.name, manifest)
    }

    /// Gives the descriptors of its manifest, its config and its layer.
    fn add_blobs(&self, archive: &mut Archive) -> Result<[Value; 3]> {
        let mut layer = Archive::new(Vec::new());
        let program = fs::read(self.program).with_context(|| format!("cannot read {}", self.program.display()))?;
        ["usr/", "usr/bin/"].into_iter().try_for_each(|directory| add(&mut layer, directory, &[]))?;
        add(&mut layer, &format!("usr/bin/{}", self.entrypoint[0]), &program)?;
        let layer = add_blob(archive, "application/vnd.oci.image.layer.v1.tar", &layer.into_inner()?)?;

        let config = json!({
            "architecture": self.arch.name(),
            "os": "linux",
            "config": { "Entrypoint": self.entrypoint, "Cmd": self.arguments, "Env": ["PATH=/usr/bin"] },
            "rootfs": { "type": "layers", "diff_ids": [layer["digest"]] },
        });
        let config = add_blob(archive, "application/vnd.oci.image.config.v1+json", config.to_string().as_bytes())?;
        let manifest = json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer] });
        Ok([add_blob(archive, MANIFEST, manifest.to_string().as_bytes())?, config, layer])
    }
}

/// An archive in which one name stands for all of these, so that each node pulls the image of its architecture.
pub fn index(name: &str, images: &[Image]) -> Result<Vec<u8>> {
    let (mut archive, mut manifests) = (Archive::new(Vec::new()), Vec::new());
    for image in images {
        let [mut manifest, ..] = image.add_blobs(&mut archive)?;
        manifest["platform"] = json!({ "architecture": image.arch.name(), "os": "linux" });
        manifests.push(manifest);
    }
    let index = json!({ "schemaVersion": 2, "mediaType": INDEX, "manifests": manifests });
    let index = add_blob(&mut archive, INDEX, index.to_string().as_bytes())?;
    finish(archive, name, index)
}

/// `top` is the descriptor of what the name stands for.
fn finish(mut archive: Archive, name: &str, mut top: Value) -> Result<Vec<u8>> {
    top["annotations"] = json!({ "io.containerd.image.name": name, "org.opencontainers.image.ref.name": name });
    add(&mut archive, "oci-layout", json!({ "imageLayoutVersion": "1.0.0" }).to_string().as_bytes())?;
    add(&mut archive, "index.json", json!({ "schemaVersion": 2, "manifests": [top] }).to_string().as_bytes())?;
    Ok(archive.into_inner()?)
}

/// Gives its descriptor.
fn add_blob(archive: &mut Archive, media_type: &str, bytes: &[u8]) -> Result<Value> {
    let digest = format!("sha256:{:x}", Sha256::digest(bytes));
    let descriptor = json!({ "mediaType": media_type, "digest": digest, "size": bytes.len() });
    add(archive, &path_of(&descriptor), bytes).map(|()| descriptor)
}

fn path_of(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].as_str().expect("a digest").replace(':', "/"))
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

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::{host, process::Run};

    #[test]
    fn skopeo_finds_the_program_of_each_architecture_in_an_index() {
        let (scratch, name) = (tempfile::tempdir().unwrap(), "localhost/both:1");
        let programs = [Arch::Amd64, Arch::Arm64].map(|arch| (arch, scratch.path().join(arch.machine())));
        let images = programs.each_ref().map(|(arch, program)| {
            fs::write(program, format!("code for {}", arch.name())).unwrap();
            Image { name, arch: *arch, program, entrypoint: &["agent"], arguments: &[] }
        });
        fs::write(scratch.path().join("both.tar"), index(name, &images).unwrap()).unwrap();

        let skopeo = host::installed_program("skopeo", "skopeo").unwrap();
        let pull = |arch: &str| -> Result<String> {
            let mut copy = Command::new(&skopeo);
            copy.args(["copy", "--override-arch", arch, "oci-archive:both.tar", &format!("dir:{arch}")]);
            copy.current_dir(&scratch).read()?;
            let pulled = scratch.path().join(arch);
            let manifest: Value = serde_json::from_slice(&fs::read(pulled.join("manifest.json"))?)?;
            let layer = manifest["layers"][0]["digest"].as_str().unwrap().trim_start_matches("sha256:");
            Command::new("tar").args(["-xOf", layer, "usr/bin/agent"]).current_dir(pulled).read()
        };
        assert_eq!([pull("amd64").unwrap(), pull("arm64").unwrap()], ["code for amd64", "code for arm64"]);
        assert!(pull("riscv64").is_err());
    }
}
