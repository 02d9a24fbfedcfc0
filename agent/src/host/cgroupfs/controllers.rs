//! Whether a controller can be had, and handing it down the tree without damage.

use cgflex_core::model::{CgroupError, CgroupPath, CgroupResult, Controller, Problem};

use super::{CgroupDir, Tree, error::UNIFIED_BOOT_OPTION, mounts};

const ABOVE_THREADS: &str = "set the limit at the top of the threaded subtree, or above it";
const SUBTREE_CONTROL: &str = "cgroup.subtree_control";

impl CgroupDir {
    fn lists(&self, file: &str, controller: Controller) -> CgroupResult<bool> {
        Ok(self.read(file, |text| Some(text.split(' ').any(|listed| listed == <&str>::from(controller))))?
            == Some(true))
    }

    pub fn has_controller(&self, controller: Controller) -> CgroupResult<bool> {
        self.lists("cgroup.controllers", controller)
    }

    pub fn hands_controllers_down(&self) -> CgroupResult<bool> {
        Ok(self.read(SUBTREE_CONTROL, |text| Some(!text.is_empty()))? == Some(true))
    }

    /// `None` for the true root.
    pub(super) fn kind(&self) -> CgroupResult<Option<String>> {
        self.read("cgroup.type", |text| Some(text.to_owned()))
    }

    /// Why it cannot hand a controller down. The kernel would let `cpu` into a cgroup that holds processes, but makes
    /// it a thread root, whose children then refuse processes.
    fn obstacle(&self, controller: Controller) -> CgroupResult<Option<(String, &'static str)>> {
        Ok(match self.kind()?.as_deref() {
            None => None,
            Some("domain") => self
                .read("cgroup.procs", |text| text.lines().next().map(str::to_owned))?
                .map(|pid| (format!("holds processes, such as {pid}"), "move them into a child cgroup of their own")),
            Some("threaded" | "domain threaded") if controller.is_threaded() => None,
            Some(kind) => Some((format!("is of type \"{kind}\""), ABOVE_THREADS)),
        })
    }
}

impl Tree {
    pub fn check_offers(&self, controller: Controller) -> Result<(), Problem> {
        if self.root.has_controller(controller)? {
            return Ok(());
        }
        let bound = mounts().into_iter().find(|mount| {
            mount.fs_type == "cgroup"
                && mount.super_options.contains_key(if controller == Controller::Io {
                    "blkio"
                } else {
                    controller.into()
                })
        });
        Err(match bound {
            Some(mount) => Problem::new(
                format!(
                    "this host has bound the {controller} controller to cgroup v1, at {}",
                    mount.mount_point.display()
                ),
                UNIFIED_BOOT_OPTION,
            ),
            None => Problem::new(
                format!("cgroup v2 has no {controller} controller here"),
                format!(
                    "{UNIFIED_BOOT_OPTION} and cgroup_enable={controller}; a container needs the host's /sys/fs/cgroup"
                ),
            ),
        })
    }

    pub fn check_writable(&self) -> CgroupResult<()> {
        self.root.check_writable(SUBTREE_CONTROL)
    }

    /// Makes a controller's knobs appear in `path`. Changes nothing unless every step is safe.
    pub fn enable(&self, path: &CgroupPath, controller: Controller) -> CgroupResult<()> {
        if !controller.is_threaded() && self.open(path)?.kind()?.as_deref() == Some("threaded") {
            let cause = format!("{path} is threaded, and {controller} belongs to whole processes");
            return Err(CgroupError::Failed(Problem::new(cause, ABOVE_THREADS)));
        }
        let mut lacking = Vec::new();
        for above in path.ancestors() {
            let cgroup = self.open(&above)?;
            if cgroup.lists(SUBTREE_CONTROL, controller)? {
                break;
            }
            if let Some((obstacle, remedy)) = cgroup.obstacle(controller)? {
                let cause = format!("the {controller} controller cannot reach {path}, because {above} {obstacle}");
                return Err(CgroupError::Failed(Problem::new(cause, remedy)));
            }
            lacking.push(cgroup);
        }
        lacking.iter().rev().try_for_each(|cgroup| cgroup.write(SUBTREE_CONTROL, &format!("+{controller}")))
    }
}
