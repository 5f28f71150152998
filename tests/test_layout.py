"""Which libraries each part loads, and what the deployment files promise."""

import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import kubernetes_validate
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cstd import extras
from cstd_denoising import runtime
from cstd_denoising.settings import Settings
from cstd_retrieval.settings import Settings as RetrievalSettings
from cstd_shared.errors import Unavailable
from servers import ROOT, stand_in


def loaded_by(module):
    code = f"import sys, {module}; print(*{{name.split('.')[0] for name in sys.modules}})"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_torch_is_not_loaded_until_a_command_needs_it():
    assert not loaded_by("cstd.cli, cstd.cli.preview") & {"torch", "nibabel"}


@pytest.mark.parametrize(
    ("image", "package"),
    [("bridge", "cstd.bridge"), ("retrieval", "cstd_retrieval"), ("denoising", "cstd_denoising")],
)
def test_an_image_s_code_needs_no_other_extra_than_its_own(image, package):
    def names(requirements):
        return {canonicalize_name(Requirement(text).name) for text in requirements}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    optional = project["optional-dependencies"]
    own = names(["cstd", *project["dependencies"], *optional.get(image, [])])
    lacking = names(chain(*optional.values())) - own
    hidden = [name for name, of in packages_distributions().items() if names(of) & lacking]
    code = f"""
import pkgutil, sys
sys.modules.update(dict.fromkeys({hidden}))
import cstd.cli, {package}
for module in pkgutil.walk_packages({package}.__path__, "{package}."):
    if not module.name.endswith("__main__"):
        __import__(module.name)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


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


@pytest.mark.parametrize("most", [32 << 20, 1 << 40, 0], ids=["glibc 2.34", "later", "refusing"])
def test_malloc_is_tuned_wholly_or_not_at_all(monkeypatch, most):
    def mallopt(parameter, value):
        if taken := parameter != runtime.M_MMAP_THRESHOLD or value <= most:
            tuned.append(parameter)
        return taken

    tuned = []
    monkeypatch.setattr(runtime.platform, "libc_ver", lambda: ("glibc", ""))
    monkeypatch.setattr(runtime.ctypes, "CDLL", lambda _: SimpleNamespace(mallopt=mallopt))
    runtime.keep_freed_memory()
    whole = [runtime.M_MMAP_THRESHOLD, runtime.M_ARENA_MAX, runtime.M_TRIM_THRESHOLD]
    assert tuned == (whole if most else [])


@pytest.mark.skipif(runtime.platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_freed_memory_amid_what_stays_is_given_back():
    script = """
import numpy, psutil, torch
from cstd_denoising import runtime
from cstd_denoising.inference.workers import Workers

def work(batch):
    both = [(numpy.ones(8 << 20, "u1"), numpy.ones(1 << 18, "u1")) for _ in range(100)]
    return [[small for _, small in both]]

runtime.keep_freed_memory()
before = psutil.Process().memory_info().rss
kept = list(Workers(torch.device("cpu")).map(work, [1], int))
assert psutil.Process().memory_info().rss - before < runtime.KEPT_BYTES / 2
"""
    subprocess.run([sys.executable, "-c", script], check=True)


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
    assert all("healthcheck" in service for service in services.values())
    assert not urlsplit(services["bridge"]["environment"]["CSTD_ORTHANC_URL"]).password


@pytest.mark.parametrize("name", ["denoising", "orthanc", "bridge"])
def test_a_health_check_follows_the_status_and_no_proxy(name):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_bytes())["services"]
    _, check = services[name]["healthcheck"]["test"]
    statuses = iter([200, 503])
    with stand_in(lambda _: (next(statuses), {}, b"")) as own, stand_in(None) as proxy:
        command = re.sub(r"http://[^/]*", own.url, check).replace("$$", "$")
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = {"PATH": path, "http_proxy": proxy.url}
        failed = [bool(subprocess.call(command, shell=True, env=environment)) for _ in "12"]
    assert (failed, proxy.requests) == ([False, True], [])


def test_compose_asks_for_cuda_with_the_gpu():
    gpu = yaml.safe_load((ROOT / "deploy/compose.gpu.yml").read_bytes())["services"]["denoising"]
    assert gpu["environment"]["CSTD_DEVICE"] == "cuda"


def test_each_image_installs_its_dependencies_before_it_sees_the_source():
    stages = (ROOT / "deploy/Dockerfile").read_text().split("\nFROM ")
    assert "COPY" not in stages[0]
    images = [stage for stage in stages if "\nCMD " in stage]
    assert len(images) == 3
    for image in images:
        before = image[: image.index(" -r ")].splitlines()
        assert [line.split()[1] for line in before if "COPY" in line] == ["--from=requirements"]


def test_every_setting_of_the_services_is_in_the_docs():
    page = (ROOT / "docs/deployment.md").read_text()
    names = {*Settings.model_fields, *RetrievalSettings.model_fields} - {"stop_with_stdin"}
    assert not [name for name in names if f"`CSTD_{name.upper()}`" not in page]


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
    settings = {e["name"]: e["value"] for e in pods["denoising"]["containers"][0]["env"]}
    assert settings["CSTD_DEVICE"] == "cuda"
    called = {value.split("//")[1] for name, value in settings.items() if name.endswith("_URL")}
    assert called == addresses - {"denoising:8000"}
