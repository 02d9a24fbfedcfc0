//! What Helm makes of the chart. The guest `kubernetes` shows what a node then makes of that.

use serde_json::{Value, json};

use super::*;
use crate::host;

/// The objects, or Helm's complaint.
fn render_from(chart: &Path, values: Value, arguments: &[&str]) -> Result<Vec<Value>, String> {
    let (workspace, scratch) = (Workspace::find().unwrap(), tempfile::tempdir().unwrap());
    let (helm, file) =
        (host::conda_tree(&workspace, "Helm", &[host::HELM]).unwrap().join("bin/helm"), scratch.path().join("v"));
    fs::write(&file, values.to_string()).unwrap();
    let output = Command::new(helm)
        .args(["template", "cgflex"])
        .arg(chart)
        .arg("-f")
        .arg(file)
        .args(arguments)
        .output()
        .unwrap();
    let [objects, complaint] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(serde_saphyr::from_multiple(&objects).unwrap()) } else { Err(complaint) }
}

fn in_git() -> PathBuf {
    Workspace::find().unwrap().root.join(CHART)
}

fn render(values: Value) -> Vec<Value> {
    render_from(&in_git(), values, &[]).unwrap()
}

fn named<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("there is no {kind} named {name}"))
}

fn pod<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    &named(objects, kind, name)["spec"]["template"]
}

#[test]
fn by_default_it_has_this_version_lean_metrics_and_no_right_to_write_or_evict() {
    let objects = render(json!({}));
    let agent = &pod(&objects, "DaemonSet", "cgflex")["spec"]["containers"][0];
    assert_eq!(agent["image"], format!("localhost/cgflex:{VERSION}"));
    assert!(fs::read_to_string(in_git().join("Chart.yaml")).unwrap().contains(&format!("\nversion: {VERSION}\n")));
    assert_eq!(agent["env"][0]["value"], r#"{"metrics":"lean","port":9753}"#);
    assert_eq!(named(&objects, "ClusterRole", "cgflex")["rules"].as_array().unwrap().len(), 1);
    assert_eq!(named(&objects, "PriorityClass", "cgflex")["preemptionPolicy"], "Never");
}

#[test]
fn a_value_that_is_misspelt_or_of_the_wrong_kind_is_refused_by_name() {
    let cases = [
        ("dryrun=true", "dryrun"),
        ("dryRun=yes", "dryRun"),
        ("image.digest=abc", "digest"),
        ("rolloutPercent=0", "rolloutPercent"),
        ("agent.metrics=all", "metrics"),
        ("poolLabel=a,pools.gpu.dryrun=true", "dryrun"),
        ("pools.gpu.dryRun=true", "poolLabel"),
    ];
    for (setting, word) in cases {
        let complaint = render_from(&in_git(), json!({}), &["--set", setting]).unwrap_err();
        assert!(complaint.contains(word), "{setting}: {complaint}");
    }
}

#[test]
fn each_pool_has_its_own_nodes_and_its_own_config_checked_and_the_text_stays_text() {
    let config = "# {{ .Values }} \"é\" \\x2d\r\n---\n[kubernetes]\nevents = true\n";
    let zone = json!({ "key": "zone", "operator": "Exists" });
    let on = |tests: &[&Value]| {
        let terms = json!({ "nodeSelectorTerms": [{ "matchExpressions": tests }] });
        json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": terms } })
    };
    let pools = json!({ "GPU_big": { "config": config, "dryRun": false }, "web": {} });
    let objects = render(
        json!({ "config": "# all", "dryRun": true, "affinity": on(&[&zone]), "poolLabel": "pool", "pools": pools }),
    );
    let cases = [
        ("", "NotIn", vec!["GPU_big", "web"], "# all", true),
        ("-gpu-big", "In", vec!["GPU_big"], config, false),
        ("-web", "In", vec!["web"], "# all", true),
    ];
    for (suffix, operator, values, config, is_dry) in cases {
        let [agent, check] = [("DaemonSet", "cgflex"), ("Job", "cgflex-check")]
            .map(|(kind, name)| pod(&objects, kind, &format!("{name}{suffix}")));
        assert_eq!(
            agent["spec"]["affinity"],
            on(&[&zone, &json!({ "key": "pool", "operator": operator, "values": values })])
        );
        assert_eq!([agent, check].map(|it| &it["metadata"]["annotations"]["cgflex/config"]), [config; 2]);
        assert_eq!(agent["spec"]["containers"][0]["args"].as_array().unwrap().contains(&"--dry-run".into()), is_dry);
    }
    assert_eq!(named(&objects, "ClusterRole", "cgflex")["rules"][1]["resources"], json!(["events"]));
}

#[test]
fn the_usual_values_arrive() {
    let (digest, variable) = (format!("sha256:{}", "a".repeat(64)), json!({ "name": "RUST_LOG", "value": "debug" }));
    let objects = render(json!({
        "image": { "digest": digest }, "env": [variable], "extraArgs": ["--record=/run/cgflex/r"], "rolloutPercent": 25,
        "podAnnotations": { "a": "b" }, "podLabels": { "team": "sre" }, "seccompProfile": { "type": "Unconfined" },
        "priorityClassName": "system-node-critical", "networkPolicy": { "enabled": true, "from": [{ "podSelector": {} }] },
        "podMonitor": { "enabled": true }, "prometheusRule": { "enabled": true, "labels": { "release": "p" } },
    }));
    let expected = [
        ("DaemonSet", "/spec/updateStrategy/rollingUpdate/maxSurge", json!("25%")),
        ("DaemonSet", "/spec/template/metadata/annotations/a", json!("b")),
        ("DaemonSet", "/spec/template/metadata/labels/team", json!("sre")),
        ("DaemonSet", "/spec/template/spec/priorityClassName", json!("system-node-critical")),
        ("DaemonSet", "/spec/template/spec/securityContext/seccompProfile/type", json!("Unconfined")),
        ("DaemonSet", "/spec/template/spec/containers/0/image", json!(format!("localhost/cgflex@{digest}"))),
        ("DaemonSet", "/spec/template/spec/containers/0/env/2", variable),
        ("DaemonSet", "/spec/template/spec/containers/0/args/3", json!("--record=/run/cgflex/r")),
        ("NetworkPolicy", "/spec/ingress/0/from/0", json!({ "podSelector": {} })),
        ("PodMonitor", "/spec/podMetricsEndpoints/0/honorLabels", json!(true)),
        ("PrometheusRule", "/spec/groups/0/name", json!("cgflex")),
    ];
    for (kind, pointer, value) in expected {
        assert_eq!(named(&objects, kind, "cgflex").pointer(pointer), Some(&value), "{pointer}");
    }
    assert!(objects.iter().all(|it| it["kind"] != "PriorityClass"));
}

/// With `--reuse-values`, Helm puts the last release's values in place of the chart's own.
#[test]
fn values_that_an_earlier_chart_lacked_have_their_defaults() {
    let scratch = tempfile::tempdir().unwrap();
    install(&in_git(), scratch.path(), 0o644).unwrap();
    fs::write(scratch.path().join("values.yaml"), "image: {repository: localhost/cgflex, tag: '', pullPolicy: IfNotPresent}\nport: 9753\npodMonitor: {}\nprometheusRule: {}").unwrap();
    assert_eq!(render_from(scratch.path(), json!({}), &[]), Ok(render(json!({}))));
}
