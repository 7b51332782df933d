"""The files of a deployment, against their own checkers and against the code."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from prometheus_client.metrics import MetricWrapperBase

from memrouter_consumer import metrics
from memrouter_consumer.settings import Settings, load_settings
from tests.conftest import missing

ROOT = Path(__file__).parent.parent
MONITORING = ROOT / "infra/monitoring"
PAGE = (ROOT / "docs/deploy.md").read_text(encoding="utf-8")
API_KEYS = '{"0123456789abcdef": ["acme"]}'


def check(program, *arguments, **variables):
    """What a checker printed, once it has passed."""
    path = shutil.which(program, path=Path(sys.executable).parent) or shutil.which(program)
    if not path:
        missing(f"needs {program}, which .ci/run installs")
    result = subprocess.run(
        [path, *arguments], capture_output=True, text=True, cwd=ROOT, env=os.environ | variables
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def read_yaml(path):
    return yaml.safe_load(path.read_bytes())


def settings_from(variables):
    ours = {name: value for name, value in variables.items() if name.startswith("MEMROUTER_")}
    # Loading ignores a variable that names no setting.
    names = {name.removeprefix("MEMROUTER_").partition("__")[0].lower() for name in ours}
    assert names <= {"config", *Settings.model_fields}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", ours)
        return load_settings()


def test_the_dockerfile_passes_hadolint():
    check("hadolint", "infra/Dockerfile")


@pytest.mark.parametrize("extras", [[], ["gpu"], ["http"], ["gpu", "http"]], ids=str)
def test_compose_gives_the_workers_valid_settings(extras):
    files = ["--file=docker-compose.yml", *(f"--file=docker-compose.{e}.yml" for e in extras)]
    printed = check("docker-compose", *files, "config", MEMROUTER_API_KEYS=API_KEYS)
    services = yaml.safe_load(printed)["services"]
    for role in ("ingest", "query"):
        worker = services[role]
        settings = settings_from(worker["environment"])
        assert settings.brokers in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
        assert settings.folder is None
        assert (settings.device == "cuda") == ("gpu" in extras)
        assert f":{settings.monitor_port}/readyz" in worker["healthcheck"]["test"][-1]
        published = [port["target"] for port in worker.get("ports", [])]
        assert published == ([settings.http_port] if settings.http_host == "0.0.0.0" else [])
        assert bool(published) == bool(settings.api_keys) == ("http" in extras and role == "query")
    assert {p["host_ip"] for s in services.values() for p in s.get("ports", [])} == {"127.0.0.1"}


@pytest.fixture(scope="module", params=["infra/kubernetes/base", "infra/kubernetes/gpu", "deploy"])
def manifests(request, tmp_path_factory):
    """A file of the built objects. `deploy` is the overlay in the docs."""
    folder = tmp_path_factory.mktemp("manifests")
    shutil.copytree(ROOT / "infra", folder / "infra")
    (folder / "deploy").mkdir()
    (folder / "deploy/kustomization.yaml").write_text(*examples("yaml"))
    (folder / "deploy/memrouter.toml").write_text(*examples("toml"))
    check("kustomize", "build", folder / request.param, "--output", folder / "built.yaml")
    return folder / "built.yaml"


def objects_of(manifests, kind):
    return [each for each in yaml.safe_load_all(manifests.read_bytes()) if each["kind"] == kind]


def test_the_manifests_fit_the_kubernetes_schemas(manifests):
    assert "deployment" in check("kubernetes-validate", "--strict", manifests).lower()


@pytest.mark.parametrize("role", ["ingest", "query"])
def test_each_pod_gets_valid_settings(manifests, role, tmp_path):
    objects = {each["metadata"]["name"]: each for each in objects_of(manifests, "ConfigMap")}
    [pod] = [
        deployment["spec"]["template"]["spec"]
        for deployment in objects_of(manifests, "Deployment")
        if deployment["metadata"]["name"] == f"memrouter-{role}"
    ]
    [worker] = pod["containers"]
    # Those with no value of their own come from the Secret.
    variables = {each["name"]: each.get("value", API_KEYS) for each in worker["env"]}
    config = Path(variables["MEMROUTER_CONFIG"])
    [mount] = [m for m in worker["volumeMounts"] if Path(m["mountPath"]) == config.parent]
    [volume] = [each for each in pod["volumes"] if each["name"] == mount["name"]]
    (tmp_path / config.name).write_text(objects[volume["configMap"]["name"]]["data"][config.name])

    settings = settings_from(variables | {"MEMROUTER_CONFIG": str(tmp_path / config.name)})
    assert settings.require_tenant and settings.folder is None
    assert (settings.device == "cuda") == ("nvidia.com/gpu" in worker["resources"]["limits"])
    ports = {port["name"]: port["containerPort"] for port in worker["ports"]}
    assert (settings.monitor_host, settings.monitor_port) == ("0.0.0.0", ports["monitor"])
    assert settings.http_port == ports.get("http", 0)
    if role == "query":
        assert settings.http_host == "0.0.0.0" and settings.api_keys
        assert "memrouter.memrouter.svc" in settings.http_hosts


def alerts():
    [group] = read_yaml(MONITORING / "alerts.yml")["groups"]
    return group["rules"]


def panel_queries():
    panels = json.loads((MONITORING / "dashboard.json").read_bytes())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    return [re.sub(r"\$\w+", ".*", query.replace("$__rate_interval", "5m")) for query in queries]


def scaler_queries():
    scalers = read_yaml(ROOT / "infra/kubernetes/autoscaling/scalers.yaml")["items"]
    return [scaler["spec"]["triggers"][0]["metadata"]["query"] for scaler in scalers]


def exported():
    """The label names of each series that a worker can export."""
    series = {}
    for metric in vars(metrics).values():
        if isinstance(metric, MetricWrapperBase):
            # A twin outside the registry, since a labelled metric has no samples until it is used.
            twin = type(metric)(metric._name, "", metric._labelnames, registry=None)
            if metric._labelnames:
                twin.labels(*metric._labelnames)
            series |= {sample.name: set(sample.labels) for sample in twin.collect()[0].samples}
    return series


def test_queries_use_only_metrics_and_labels_that_exist():
    series = exported()
    for query in [*panel_queries(), *scaler_queries(), *(alert["expr"] for alert in alerts())]:
        names = re.findall(r"memrouter_\w+", query)
        assert set(names) <= series.keys(), query
        grouped = ",".join(re.findall(r"\b(?:by|on) \((.*?)\)", query))
        labels = {*re.findall(r"\w+", grouped), *re.findall(r'(\w+)(?:=|!=|=~|!~)"', query)}
        known = {"job", "instance", "namespace"}.union(*(series[name] for name in names))
        assert labels <= known, query


def test_the_alerts_fire_when_they_should():
    check("promtool", "check", "rules", MONITORING / "alerts.yml")
    check("promtool", "test", "rules", MONITORING / "alerts.test.yml")
    assert re.findall(r"`(MemRouter\w+)`", PAGE) == [alert["alert"] for alert in alerts()]


def test_the_alerts_can_be_handed_to_the_operator():
    [command] = [example for example in examples("sh") if "PrometheusRule" in example]
    sent = yaml.safe_load(check("bash", "-c", f"kubectl() {{ cat; }}\n{command}"))
    assert sent["spec"] == read_yaml(MONITORING / "alerts.yml")


def test_the_dashboard_queries_parse(tmp_path):
    rules = [{"record": f"panel{n}", "expr": query} for n, query in enumerate(panel_queries())]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    check("promtool", "check", "rules", tmp_path / "rules.yml")


def test_scalers_add_up_their_own_lag_and_hold_while_a_dependency_is_down(tmp_path):
    topics = Settings().topics
    series = [
        ("lag_records", f'topic="{topics.turns}", pod="a"', "100 100"),
        ("lag_records", f'topic="{topics.turns}", pod="b"', "20 20"),
        ("lag_records", 'topic="slack.events", pod="b"', "3 3"),
        ("lag_records", f'topic="{topics.questions}", pod="c"', "7 7"),
        ("dependency_down", f'topic="{topics.turns}", pod="a"', "0 1"),
    ]
    case = {
        "interval": "1m",
        "input_series": [
            {"series": f'memrouter_{name}{{namespace="memrouter", {labels}}}', "values": values}
            for name, labels, values in series
        ],
        "promql_expr_test": [
            {"expr": query, "eval_time": time, "exp_samples": samples}
            for query, lag in zip(scaler_queries(), [123, 7], strict=True)
            for time, samples in [("0m", [{"labels": "{}", "value": lag}]), ("1m", [])]
        ],
    }
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [case]}))
    check("promtool", "test", "rules", tmp_path / "test.yml")
