//! What is installed in the guests that run tests.

use anyhow::Result;

use crate::{
    build::Programs,
    cargo::{Arch, Workspace},
    guest::{Accel, Clock, Tree},
    host, package,
};

/// It has systemd 247, which one test switches to.
const OLD_SYSTEMD_RELEASE: &str = "bullseye";
/// tmux will not start without it.
const UTF8_LOCALE: &str = "/usr/lib/locale/C.utf8/LC_CTYPE";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum System {
    Busybox,
    /// Busybox with Prometheus and tmux, which take a while to unpack.
    Tools,
    /// systemd, Docker, Podman and PostgreSQL, with the agent as a package that is not yet installed.
    Debian,
    /// Debian with Kubernetes, the image and the chart.
    Kubernetes,
    Arm64,
}

impl System {
    pub fn arch(self) -> Arch {
        if self == Self::Arm64 { Arch::Arm64 } else { Arch::Amd64 }
    }

    /// A control plane runs so many instructions that it needs every core, and a counted clock uses one.
    pub fn clock(self, accel: Accel) -> Clock {
        if self == Self::Kubernetes { Clock::Real(accel) } else { Clock::Counted }
    }

    /// Everything that is downloaded rather than built.
    pub fn base(self, workspace: &Workspace) -> Result<Tree> {
        match self {
            Self::Arm64 => Tree::busybox(workspace, Arch::Arm64),
            Self::Busybox => Tree::with_disk_tools(workspace),
            Self::Tools => {
                let tree = Self::Busybox.base(workspace)?;
                for name in ["prometheus", "promtool"] {
                    tree.add_program(name, &host::guest_program(workspace, Arch::Amd64, name, "prometheus")?)?;
                }
                tree.add_program("tmux", &host::installed_program("tmux", "tmux")?)?;
                tree.copy(UTF8_LOCALE, UTF8_LOCALE.as_ref())?;
                Ok(tree)
            }
            Self::Debian => {
                let tree = Tree::debian(workspace)?;
                let old = host::package_tree(workspace, OLD_SYSTEMD_RELEASE, "systemd")?.join("lib/systemd");
                tree.copy("/usr/lib/systemd/systemd-247", &old.join("systemd"))?;
                tree.copy("/usr/lib/systemd/libsystemd-shared-247.so", &old.join("libsystemd-shared-247.so"))?;
                Ok(tree)
            }
            Self::Kubernetes => Tree::kubernetes(workspace),
        }
    }

    pub fn tree(self, workspace: &Workspace, programs: &Programs) -> Result<Tree> {
        let tree = self.base(workspace)?;
        ["guest", "workload"].iter().try_for_each(|name| tree.add_program(name, &programs[*name]))?;
        match self {
            Self::Busybox | Self::Tools | Self::Arm64 => tree.add_program("cgflex", &programs["cgflex"])?,
            Self::Debian => tree.copy("/cgflex.deb", &package::deb(workspace, &programs["cgflex"])?)?,
            Self::Kubernetes => {
                tree.copy("/cgflex.tar", &package::image(workspace, Arch::Amd64)?)?;
                tree.copy("/cgflex.tgz", &package::chart(workspace)?)?;
            }
        }
        Ok(tree)
    }
}
