"""What each part may import, and what the deployment files promise."""

import ast
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

from cstd import extras
from cstd_shared.errors import Unavailable
from servers import ROOT

OURS = {"cstd", "cstd_denoising", "cstd_retrieval", "cstd_shared"}


def loaded_by(module):
    code = f"import sys, {module}; print(*{{name.split('.')[0] for name in sys.modules}})"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("shared", {"cstd_shared"}),
        ("services/retrieval", {"cstd_retrieval", "cstd_shared"}),
        ("services/denoising", {"cstd_denoising", "cstd_shared"}),
    ],
)
def test_imports_run_one_way(folder, allowed):
    nodes = [
        n for path in (ROOT / folder).rglob("*.py") for n in ast.walk(ast.parse(path.read_bytes()))
    ]
    names = [n.module for n in nodes if isinstance(n, ast.ImportFrom)]
    names += [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    assert {name.split(".")[0] for name in names} & OURS == allowed


@pytest.mark.parametrize(
    "module", ["cstd.cli", "cstd.bridge.loop", "cstd.cli.preview", "cstd_retrieval.api"]
)
def test_torch_is_not_loaded(module):
    assert not loaded_by(module) & {"torch", "nibabel"}


@pytest.mark.parametrize("module", ["cstd.training.__main__", "cstd.benchmarks.model"])
def test_the_gpu_programs_run_on_a_bare_host(module):
    foreign = {
        "pydantic",
        "pydicom",
        "nibabel",
        "httpx",
        "typer",
        "huggingface_hub",
        "faiss",
        "skimage",
    }
    assert not loaded_by(module) & foreign


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    extras.require("denoising")
    with pytest.raises(Unavailable, match=r"\[all\]"):
        extras.require("all")


def test_compose_publishes_only_the_denoiser_on_loopback():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_bytes())["services"]
    default = {name: service for name, service in services.items() if "profiles" not in service}
    assert {name: service.get("ports") for name, service in default.items()} == {
        "denoising": ["127.0.0.1:8000:8000"],
        "retrieval": None,
        "redis": None,
    }
    assert all("healthcheck" in service for service in default.values())


def test_the_kubernetes_manifests_fit_the_schemas_and_each_other():
    folder = ROOT / "deploy/kubernetes"
    files = yaml.safe_load((folder / "kustomization.yaml").read_bytes())["resources"]
    objects = [o for file in files for o in yaml.safe_load_all((folder / file).read_bytes())]
    for one in objects:
        kubernetes_validate.validate(one, "1.33", strict=True)
    pods = {
        o["spec"]["template"]["metadata"]["labels"]["app"]: o["spec"]["template"]["spec"]
        for o in objects
        if "template" in o["spec"]
    }
    addresses = set()
    for service in (o for o in objects if o["kind"] == "Service"):
        [container], [port] = (
            pods[service["spec"]["selector"]["app"]]["containers"],
            service["spec"]["ports"],
        )
        assert port["targetPort"] in [p["name"] for p in container["ports"]]
        assert "readinessProbe" in container
        addresses.add(f"{service['metadata']['name']}:{port['port']}")
    called = {e["value"].split("//")[1] for e in pods["denoising"]["containers"][0]["env"]}
    assert called == addresses - {"denoising:8000"}
