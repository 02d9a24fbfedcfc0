//! `cargo xtask package`: a `.deb` and a tarball with the same files, and what Kubernetes needs.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    build,
    cargo::{Arch, Workspace},
    host,
    image::Image,
    process::{Run, say},
};

/// From the repository to the installed tree. A directory is copied whole.
const FILES: [(&str, &str); 10] = [
    ("agent/packaging/config.toml", "etc/cgflex/config.toml"),
    ("agent/packaging/cgflex.service", "usr/lib/systemd/system/cgflex.service"),
    ("agent/packaging/example.toml", "usr/share/doc/cgflex/examples/config.toml"),
    ("dashboards", "usr/share/cgflex/dashboards"),
    ("docs", "usr/share/doc/cgflex/docs"),
    ("README.md", "usr/share/doc/cgflex/README.md"),
    ("CHANGELOG.md", "usr/share/doc/cgflex/CHANGELOG.md"),
    ("LICENSE-MIT", "usr/share/doc/cgflex/copyright"),
    ("LICENSE-APACHE", "usr/share/doc/cgflex/LICENSE-APACHE"),
    ("ebpf/LICENSE-GPL", "usr/share/doc/cgflex/LICENSE-GPL"),
];
/// From the output of `cgflex generate`.
const GENERATED: [(&str, &str); 4] = [
    ("man", "usr/share/man/man1"),
    ("cgflex.bash", "usr/share/bash-completion/completions/cgflex"),
    ("_cgflex", "usr/share/zsh/vendor-completions/_cgflex"),
    ("cgflex.fish", "usr/share/fish/vendor_completions.d/cgflex.fish"),
];
const CHART: &str = "agent/packaging/helm";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const SCRIPTS: [&str; 4] = ["preinst", "postinst", "prerm", "postrm"];

#[derive(clap::Args)]
pub struct Options {
    /// Make only the .deb and the tarball, from this cgflex binary
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
    /// Make only the static binary, the image and the chart, for this architecture
    #[arg(long, value_enum, conflicts_with = "agent")]
    arch: Option<Arch>,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    if options.arch.is_none() {
        deb(workspace, &build::agent(workspace, options.agent.as_deref())?)?;
    }
    if options.agent.is_none() {
        image(workspace, options.arch.unwrap_or(Arch::NATIVE))?;
        chart(workspace)?;
    }
    Ok(())
}

/// Also puts the static binary beside it.
pub fn image(workspace: &Workspace, arch: Arch) -> Result<PathBuf> {
    let stem = workspace.target.join(format!("package/cgflex-{VERSION}-{}", arch.machine()));
    let [program, file] = ["static", "image.tar"].map(|kind| PathBuf::from(format!("{}-{kind}", stem.display())));
    install(&build::static_agent(workspace, arch)?, &program, 0o755)?;
    let name = format!("localhost/cgflex:{VERSION}");
    fs::write(
        &file,
        Image { name: &name, arch, program: &program, entrypoint: &["cgflex"], arguments: &["run"] }.archive()?,
    )?;
    say(format!("Wrote {} and {}", program.display(), file.display()));
    Ok(file)
}

/// The chart gets its version and its alert rules here, so that neither is kept twice.
pub fn chart(workspace: &Workspace) -> Result<PathBuf> {
    let (scratch, file) = (tempfile::tempdir()?, workspace.target.join(format!("package/cgflex-{VERSION}.tgz")));
    let chart = scratch.path().join("cgflex");
    install(&workspace.root.join(CHART), &chart, 0o644)?;
    install(&workspace.root.join("dashboards/alerts.yml"), &chart.join("alerts.yml"), 0o644)?;
    let description = fs::read_to_string(chart.join("Chart.yaml"))?;
    fs::write(chart.join("Chart.yaml"), format!("{description}version: {VERSION}\nappVersion: {VERSION}\n"))?;
    write_tarball(&file, &chart)?;
    Ok(file)
}

fn write_tarball(file: &Path, tree: &Path) -> Result<()> {
    let (above, name) = tree.parent().zip(tree.file_name()).context("a tree has a name")?;
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--sort=name", "-czf"]).arg(file).arg("-C").arg(above).arg(name).run()?;
    say(format!("Wrote {}", file.display()));
    Ok(())
}

/// Also puts the tarball beside it.
pub fn deb(workspace: &Workspace, agent: &Path) -> Result<PathBuf> {
    let dpkg_deb = host::installed_program("dpkg-deb", "dpkg")?;
    let output = workspace.target.join("package");
    fs::create_dir_all(&output)?;
    let scratch = tempfile::tempdir_in(&output)?;
    let version =
        Command::new(agent).arg("--version").read()?.split_whitespace().last().context("no version")?.to_owned();
    let name = format!("cgflex-{version}-{}-linux", std::env::consts::ARCH);
    let (tree, generated) = (scratch.path().join(&name), scratch.path().join("generated"));

    Command::new(agent).arg("generate").arg(&generated).run()?;
    Command::new("gzip").args(["-9nr"]).arg(generated.join("man")).run()?;
    install(agent, &tree.join("usr/bin/cgflex"), 0o755)?;
    let sources = FILES.iter().map(|(from, to)| (workspace.root.join(from), to));
    for (from, to) in sources.chain(GENERATED.iter().map(|(from, to)| (generated.join(from), to))) {
        install(&from, &tree.join(to), 0o644)?;
    }
    fs::create_dir_all(tree.join("etc/cgflex/conf.d"))?;
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(&tree).run()?;

    write_tarball(&output.join(format!("{name}.tar.gz")), &tree)?;

    let architecture = Command::new("dpkg").arg("--print-architecture").read()?.trim().to_owned();
    for script in SCRIPTS {
        install(&workspace.root.join("agent/packaging/debian").join(script), &tree.join("DEBIAN").join(script), 0o755)?;
    }
    fs::set_permissions(tree.join("DEBIAN"), fs::Permissions::from_mode(0o755))?;
    fs::write(tree.join("DEBIAN/conffiles"), "/etc/cgflex/config.toml\n")?;
    fs::write(tree.join("DEBIAN/control"), control(&version, &architecture)?)?;
    let deb = output.join(format!("cgflex_{version}_{architecture}.deb"));
    Command::new(dpkg_deb).args(["--root-owner-group", "-Zgzip", "--build"]).arg(&tree).arg(&deb).read()?;
    say(format!("Wrote {}", deb.display()));
    Ok(deb)
}

fn control(version: &str, architecture: &str) -> Result<String> {
    let glibc = Command::new("getconf").arg("GNU_LIBC_VERSION").read()?;
    let glibc = glibc.split_whitespace().last().context("getconf names no glibc")?;
    Ok(format!(
        "Package: cgflex\nVersion: {version}\nArchitecture: {architecture}\nMaintainer: The cgflex authors\n\
         Depends: libc6 (>= {glibc}), libgcc-s1\nSection: admin\nPriority: optional\n\
         Description: soft and hard CPU and memory limits on cgroup v2\n \
         Lends CPU between the two limits for as long as nobody has to wait for it.\n \
         As installed it only observes, and exports metrics for Prometheus.\n"
    ))
}

fn install(from: &Path, to: &Path, mode: u32) -> Result<()> {
    if from.is_dir() {
        return fs::read_dir(from)?.try_for_each(|entry| {
            entry.map_err(Into::into).and_then(|entry| install(&entry.path(), &to.join(entry.file_name()), mode))
        });
    }
    fs::create_dir_all(to.parent().context("a path below the tree")?)?;
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    Ok(fs::set_permissions(to, fs::Permissions::from_mode(mode))?)
}
