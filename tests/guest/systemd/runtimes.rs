//! Containers that are chosen by label, under the packaged unit.

use cgflex_tests::*;

use super::{Installed, cgroup_of, spin};

const BY_LABEL: &str = "[[group]]\nname = 'shop'\ncontainer.labels = { 'com.docker.compose.project' = 'shop' }\n\
                        cpu.request = 'inherit'\ncpu.relax = 3\n";
const LABEL: &str = "--label com.docker.compose.project=shop";

/// The end of a `run` command.
fn spinning_container() -> String {
    let volumes = "-v /usr/local/bin:/usr/local/bin:ro -v /tmp:/tmp:ro";
    format!("{LABEL} --network none --cpus 0.3 {volumes} localhost/busybox:1 {}", spin(1))
}

fn wait_for_request(installed: &Installed, cores: f64) {
    eventually(PATIENCE, "the request is adopted", || installed.metrics().get("cpu_request_cores", &[]) == Some(cores));
}

/// Even at rest containerd takes a tenth of a guest's core, and its waiting can rightly get the loan recalled.
fn assert_uses_with_docker_frozen(container: &Cgroup, cores: f64) {
    shell("systemctl freeze docker containerd");
    eventually(PATIENCE, "the loan is open", || !within(seconds(2), || container.quota() < cores - 0.01));
    container.assert_uses(cores);
    shell("systemctl thaw docker containerd");
}

fn assert_named(installed: &Installed, name: &str) {
    assert_eq!(
        installed.metrics().value("cgroup_info", &[("group", "shop"), ("name", name), ("container", name)]),
        1.0
    );
    assert!(shell(&format!("cgflex status | grep '^{name} '; cgflex explain {name}")).contains("elastic"));
}

#[test]
fn a_docker_container_borrows_follows_an_update_and_ends_at_dockers_value() {
    shell("systemctl start docker; docker load -i /busybox.tar");
    let installed = Installed::with(&format!("{BY_LABEL}memory.limit = '256MiB'"));
    let other = shell("docker run -d --name other --network none --cpus 0.3 localhost/busybox:1");
    let id = shell(&format!("docker run -d --name web {}", spinning_container()));
    let container = cgroup_of(&format!("docker-{id}.scope"));
    wait_for_request(&installed, 0.3);
    assert_uses_with_docker_frozen(container, 0.9);
    assert_named(&installed, "web");
    assert_eq!(cgroup_of(&format!("docker-{other}.scope")).read("cpu.max"), "30000 100000");

    // The first is just what the loan stood at.
    for cores in [0.9, 0.2] {
        shell(&format!("docker update --cpus {cores} web"));
        wait_for_request(&installed, cores);
    }
    assert_uses_with_docker_frozen(container, 0.6);
    assert_eq!(container.read("memory.max"), "268435456");
    shell("docker update -m 64m --memory-swap 64m web");
    shell("systemctl daemon-reload");
    container.wait_for("cpu.max", "59999 100000");
    let watch = container.watch();
    shell("systemctl restart cgflex");
    holds_for(seconds(1), "the loan outlasts a restart", || watch.writes_to("cpu.max").is_empty());
    wait_for_request(&installed, 0.2);
    // What Docker set at the start is no operator's emergency limit.
    installed.reload(&format!(
        "{BY_LABEL}[[group]]\nname = 'other'\ncontainer.name = 'other'\ncpu.request = 0.3\ncpu.limit = 1"
    ));
    cgroup_of(&format!("docker-{other}.scope")).wait_for("cpu.max", "100000 100000");
    shell("systemctl stop cgflex");
    assert_eq!([container.read("cpu.max"), container.read("memory.max")], ["20000 100000", "67108864"]);
    shell("docker rm -f web other; systemctl stop docker.socket docker containerd");
}

#[test]
fn a_podman_container_under_crun_borrows_once_its_socket_is_up_and_follows_an_update() {
    shell("systemctl stop podman.socket podman.service; podman load -i /busybox.tar");
    let installed = Installed::with(BY_LABEL);
    let id = shell(&format!("podman run -d --runtime crun --name api {}", spinning_container()));
    let [scope, inner] = ["", "/container"]
        .map(|end| &*Box::leak(Box::new(Cgroup::at(&format!("machine.slice/libpod-{id}.scope{end}")))));
    let quotas = || [scope.read("cpu.max"), inner.read("cpu.max")];
    eventually(PATIENCE, "Podman is missed", || installed.metrics().value("source_up", &[("source", "podman")]) == 0.0);
    assert!(shell("cgflex status").contains("systemctl enable --now podman.socket"));
    let [scopes_own, inners_own] = quotas();
    assert_eq!(inners_own, "30000 100000");

    shell("systemctl start podman.socket");
    eventually(3 * PATIENCE, "both quotas rise", || quotas() == ["89999 100000"; 2]);
    scope.assert_uses(0.9);
    assert_named(&installed, "api");

    shell("podman update --cpus 0.2 api");
    wait_for_request(&installed, 0.2);
    shell("systemctl daemon-reload");
    scope.assert_uses(0.6);
    shell("systemctl stop cgflex");
    assert_eq!(quotas(), [scopes_own.as_str(), "20000 100000"]);
    shell("podman rm -f -t 0 api; systemctl stop podman.socket podman.service");
}
