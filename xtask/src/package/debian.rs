//! The `.deb`, and the checks that it must pass.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{folder, install, write_tarball};
use crate::{
    cargo::Workspace,
    host,
    process::{Run, say},
};

/// From the repository to the installed tree. A directory is copied whole.
const FILES: [(&str, &str); 11] = [
    ("agent/packaging/config.toml", "etc/cgflex/config.toml"),
    ("agent/packaging/cgflex.service", "usr/lib/systemd/system/cgflex.service"),
    ("agent/packaging/example.toml", "usr/share/doc/cgflex/examples/config.toml"),
    ("dashboards", "usr/share/cgflex/dashboards"),
    ("docs", "usr/share/doc/cgflex/docs"),
    ("README.md", "usr/share/doc/cgflex/README.md"),
    ("CHANGELOG.md", "usr/share/doc/cgflex/CHANGELOG.md"),
    ("SECURITY.md", "usr/share/doc/cgflex/SECURITY.md"),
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
const SCRIPTS: [&str; 4] = ["preinst", "postinst", "prerm", "postrm"];
/// That of Ubuntu 22.04.
const OLDEST_GLIBC: &str = "2.35";

/// Also puts the tarball beside it.
pub fn deb(workspace: &Workspace, agent: &Path) -> Result<PathBuf> {
    let dpkg_deb = host::installed_program("dpkg-deb", "dpkg")?;
    let output = folder(workspace);
    fs::create_dir_all(&output)?;
    let scratch = tempfile::tempdir_in(&output)?;
    let version =
        Command::new(agent).arg("--version").read()?.split_whitespace().last().context("no version")?.to_owned();
    let name = format!("cgflex-{version}-{}-linux", std::env::consts::ARCH);
    let (tree, generated) = (scratch.path().join(&name), scratch.path().join("generated"));

    Command::new(agent).arg("generate").arg(&generated).run()?;
    Command::new("gzip").args(["-9nr"]).arg(generated.join("man")).run()?;
    let program = tree.join("usr/bin/cgflex");
    install(agent, &program, 0o755)?;
    Command::new(host::installed_program("strip", "binutils")?).arg(&program).run()?;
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
    let (maintainer, libraries) = (maintainer(workspace)?, libraries_of(&program)?);
    fs::write(tree.join("DEBIAN/control"), control(&version, &architecture, &maintainer, libraries.as_deref()))?;
    let log = tree.join("usr/share/doc/cgflex/changelog");
    fs::write(&log, changelog(workspace, &version, &maintainer)?)?;
    fs::set_permissions(&log, fs::Permissions::from_mode(0o644))?;
    Command::new("gzip").arg("-9n").arg(log).run()?;
    let deb = output.join(format!("cgflex_{version}_{architecture}.deb"));
    Command::new(dpkg_deb).args(["--root-owner-group", "-Zgzip", "--build"]).arg(&tree).arg(&deb).read()?;
    say(format!("Wrote {}", deb.display()));
    Ok(deb)
}

fn control(version: &str, architecture: &str, maintainer: &str, libraries: Option<&str>) -> String {
    let depends = libraries.map(|libraries| format!("Depends: {libraries}\n")).unwrap_or_default();
    format!(
        "Package: cgflex\nVersion: {version}\nArchitecture: {architecture}\nMaintainer: {maintainer}\n\
         {depends}Section: admin\nPriority: optional\n\
         Description: soft and hard limits on CPU, memory and disks for cgroup v2\n \
         Lends CPU between the two limits for as long as nobody has to wait for it.\n \
         As installed it only observes, and exports metrics for Prometheus.\n"
    )
}

/// Debian demands an address. That of the first commit is the project's own, and `.mailmap` can change it.
fn maintainer(workspace: &Workspace) -> Result<String> {
    git_log(workspace, &["--max-parents=0", "--format=%aN <%aE>"])
}

/// Debian demands one in its own format.
fn changelog(workspace: &Workspace, version: &str, maintainer: &str) -> Result<String> {
    let date = git_log(workspace, &["--format=%cD"])?;
    Ok(format!(
        "cgflex ({version}) unstable; urgency=medium\n\n  * CHANGELOG.md lists the changes.\n\n -- {maintainer}  {date}\n"
    ))
}

fn git_log(workspace: &Workspace, options: &[&str]) -> Result<String> {
    let mut git = Command::new("git");
    Ok(git.args(["log", "--max-count=1"]).args(options).current_dir(&workspace.root).read()?.trim().to_owned())
}

/// The oldest packages that have every symbol which the program uses. A static one needs none.
fn libraries_of(program: &Path) -> Result<Option<String>> {
    // It runs only in what looks like a source package.
    let source = tempfile::tempdir()?;
    fs::create_dir(source.path().join("debian"))?;
    fs::write(source.path().join("debian/control"), "")?;
    let mut shlibdeps = Command::new(host::installed_program("dpkg-shlibdeps", "dpkg-dev")?);
    let variables = shlibdeps.arg("-O").arg(program).current_dir(&source).read()?;
    Ok(variables.trim().strip_prefix("shlibs:Depends=").map(str::to_owned))
}

pub fn lint(deb: &Path) -> Result<()> {
    let mut lintian = Command::new(host::installed_program("lintian", "lintian")?);
    lintian.args(["--allow-root", "--fail-on=error"]).arg(deb).run()
}

pub fn check_glibc(deb: &Path) -> Result<()> {
    check_glibc_among(&Command::new("dpkg-deb").arg("--field").arg(deb).arg("Depends").read()?)
}

fn check_glibc_among(libraries: &str) -> Result<()> {
    let version = libraries.split(',').find_map(|it| it.trim().strip_prefix("libc6 (>= ")?.strip_suffix(')'));
    let version = version.with_context(|| format!("the package names no version of glibc in {libraries:?}"))?;
    let is_old_enough = Command::new("dpkg").args(["--compare-versions", version, "le", OLDEST_GLIBC]).status()?;
    ensure!(
        is_old_enough.success(),
        "the package needs glibc {version}, but must install on {OLDEST_GLIBC}; build it on Debian 12, \
         or find the newer symbol with `objdump -T`"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn libraries_of_a_call_to(function: &str) -> String {
        let scratch = tempfile::tempdir().unwrap();
        let source = format!("#include <stdlib.h>\nint main(void) {{ return {function}(); }}\n");
        fs::write(scratch.path().join("main.c"), source).unwrap();
        Command::new("cc").args(["main.c", "-o", "program"]).current_dir(&scratch).read().unwrap();
        libraries_of(&scratch.path().join("program")).unwrap().unwrap()
    }

    #[test]
    fn the_glibc_that_a_package_needs_follows_its_symbols_and_one_too_new_is_refused() {
        check_glibc_among(&libraries_of_a_call_to("rand")).unwrap();
        let refusal = check_glibc_among(&libraries_of_a_call_to("arc4random")).unwrap_err();
        assert!(refusal.to_string().contains("needs glibc 2.36"), "{refusal}");
    }
}
