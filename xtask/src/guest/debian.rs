//! Guests that are small Debian systems: one with systemd and container runtimes, which Kubernetes can be added
//! to, and one with servers to measure.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{tree::Tree, verdict};
use crate::{
    cargo::{Arch, Workspace},
    host::{self, cache, sources},
    image::Image,
    process::{Run, as_root, say},
};

struct System {
    /// Names its archive, after the release.
    suffix: &'static str,
    contents: &'static str,
    packages: &'static str,
    /// Shell patterns of large files that are never used, since a guest unpacks everything as it boots.
    unused: &'static str,
}

const SYSTEMD: System = System {
    suffix: "-systemd",
    contents: "systemd, Docker, Podman and PostgreSQL",
    packages: "systemd,dbus,docker.io,podman,crun,netavark,openssl,apparmor,busybox-static,postgresql,e2fsprogs,dmsetup",
    unused: "usr/lib/*/libLLVM* usr/lib/*/libz3* usr/lib/postgresql/*/lib/bitcode usr/share/i18n",
};
const SERVERS: System = System {
    suffix: "-servers-xfs",
    contents: "PostgreSQL, Redis, stress-ng and xfsprogs",
    packages: "postgresql,redis-server,stress-ng,busybox-static,e2fsprogs,xfsprogs",
    unused: "usr/lib/*/libLLVM* usr/lib/*/libz3* usr/lib/*/dri usr/lib/*/perl usr/share/perl usr/share/i18n \
             usr/lib/python3* usr/bin/python3*",
};

const JAVA: System = System {
    suffix: "-java",
    contents: "Tomcat",
    packages: "tomcat10,default-jre-headless,busybox-static",
    unused: "usr/lib/*/perl usr/share/perl usr/share/i18n",
};

/// Runs in a mount namespace of its own, since debootstrap mounts things.
const BOOTSTRAP: &str = r#"set -e
trap 'rm -rf --one-file-system "$1"' EXIT
LC_ALL=C "$4" --variant=minbase --include="$5" "$2" "$1" "$3" >&2
cd "$1"
rm -rf var/cache/apt var/lib/apt/lists usr/share/doc usr/share/locale usr/share/man $6
bin/busybox find . -xdev | bin/busybox cpio -o -H newc"#;

const KUBERNETES: [&str; 5] =
    ["kubernetes-server=1.34.3", "kubernetes-node=1.34.3", "kubernetes-client=1.34.3", host::HELM, "etcd=3.4.16"];
const KUBERNETES_PROGRAMS: [&str; 7] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl", "helm"];

/// Containers need `pivot_root`, which refuses the initramfs itself but takes a bind mount of it.
const INIT: &str = "#!/bin/sh\nbusybox mount --bind / /mnt\ncd /mnt\nbusybox mount --move . /\n\
     exec chroot . /lib/systemd/systemd --unit=guest-command.service --show-status=no --log-level=err\n";
const UNIT: &str = "[Unit]\nWants=dbus.service\nAfter=dbus.service\n\n[Service]\nType=exec\n\
                    ExecStart=/bin/sh /report\nStandardOutput=tty\nTTYPath=/dev/console\n";
/// A guest has no modules for overlayfs or for a network.
const DOCKER: &str = "[Service]\nExecStart=\n\
                      ExecStart=/usr/sbin/dockerd -H fd:// --containerd=/run/containerd/containerd.sock \
                      --iptables=false --bridge=none --storage-driver=vfs\n";

const PODMAN_STORAGE: &str =
    "[storage]\ndriver = 'vfs'\nrunroot = '/run/containers/storage'\ngraphroot = '/var/lib/containers/storage'\n";

impl Tree {
    /// systemd runs what [`Tree::set_command`] names, as a service.
    pub fn debian(workspace: &Workspace) -> Result<Self> {
        let mut tree = Self::on_top_of(workspace, base(workspace, &SYSTEMD)?)?;
        tree.memory_mib = 3072;
        tree.write_script("/init", INIT)?;
        let report = format!(
            "sh /command\nprintf '\\n{}%s\\n' $?\nstty -echo </dev/console\nbusybox reboot -f\n",
            verdict::MARKER
        );
        tree.write("/report", report)?;
        tree.write("/etc/systemd/system/guest-command.service", UNIT)?;
        tree.write("/etc/systemd/system/docker.service.d/guest.conf", DOCKER)?;
        tree.write("/etc/containers/storage.conf", PODMAN_STORAGE)?;
        let busybox = host::guest_program(workspace, Arch::Amd64, "busybox", "busybox-static")?;
        let (name, entrypoint, arguments) = ("localhost/busybox:1", &["busybox"], &["sleep", "1000000"]);
        tree.write(
            "/busybox.tar",
            Image { name, arch: Arch::Amd64, program: &busybox, entrypoint, arguments }.archive()?,
        )?;
        Ok(tree)
    }

    /// Like [`Tree::debian`], with Kubernetes' programs installed but not started.
    pub fn kubernetes(workspace: &Workspace) -> Result<Self> {
        let (mut tree, programs) = (Self::debian(workspace)?, host::conda_tree(workspace, "Kubernetes", &KUBERNETES)?);
        tree.memory_mib = 5120;
        KUBERNETES_PROGRAMS.iter().try_for_each(|name| tree.add_program(name, &programs.join("bin").join(name)))?;
        Ok(tree)
    }

    /// Like [`Tree::busybox`], with Debian's PostgreSQL, Redis and stress-ng installed but not started.
    pub fn servers(workspace: &Workspace) -> Result<Self> {
        Self::without_systemd(workspace, &SERVERS)
    }

    /// Like [`Tree::busybox`], with Debian's Tomcat installed but not started.
    pub fn java(workspace: &Workspace) -> Result<Self> {
        Self::without_systemd(workspace, &JAVA)
    }

    fn without_systemd(workspace: &Workspace, system: &System) -> Result<Self> {
        let tree = Self::on_top_of(workspace, base(workspace, system)?)?;
        tree.write_script("/init", include_str!("init.sh"))?;
        Ok(tree)
    }
}

/// An archive of the system, made once. It is this machine's release, so our binaries run on it.
fn base(workspace: &Workspace, system: &System) -> Result<PathBuf> {
    let release = sources::codename().context("cannot tell which Debian release this is")?;
    let archive = workspace.cache("debian")?.join(format!("{release}{}.cpio", system.suffix));
    cache::made_once(archive, |archive| {
        let mirror = sources::mirror().context("apt's sources name no Debian mirror; set CGFLEX_DEBIAN_MIRROR")?;
        let debootstrap = host::installed_program("debootstrap", "debootstrap")?;
        say(format!("Making a Debian {release} system with {}", system.contents));
        let (scratch, draft) = (archive.with_extension("tree"), archive.with_extension("new"));
        let mut bootstrap = as_root("unshare")?;
        bootstrap.args(["--mount", "sh", "-c", BOOTSTRAP, "sh"]).arg(scratch).args([release, mirror]);
        bootstrap.arg::<&Path>(&debootstrap).args([system.packages, system.unused]);
        bootstrap.stdout(File::create(&draft)?).read()?;
        Ok(fs::rename(draft, archive)?)
    })
}
