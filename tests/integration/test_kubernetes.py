"""Pods' names from a runtime's bundles, and the chart against a real API server."""

import contextlib
import json
import secrets
import subprocess
import uuid

import pytest

from analysts import analysed
from cgroups import cgroup_root, current_cgroup
from couriers import OURS, crash
from harness import BIN, ROOT, compile_program, run, wait_for
from object_store import free_port
from runtimes import installed

CHART = ROOT / "packaging/helm/itraced"
KEYS = {"containerd": ["cri.sandbox-name", "cri.sandbox-namespace", "cri.container-name",
                       "cri.image-name"],
        "cri-o": ["pod.name", "pod.namespace", "container.name", "cri-o.ImageName",
                  "cri-o.ContainerType", "cri.sandbox-namespace"]}


@pytest.fixture
def container(scratch):
    """container(runtime, *names) gives a command that runs another in a new one's cgroup."""
    root, own = cgroup_root(), current_cgroup()
    if own.startswith("user.slice"):
        own = ""
    made = []

    def make(runtime, *names):
        name = secrets.token_hex(32)
        notes = {f"io.kubernetes.{key}": value for key, value in zip(KEYS[runtime], names)}
        if names:
            (scratch / f"{name}.json").write_text(json.dumps({"annotations": notes}))
        made.append(root / own / f"pod{uuid.uuid4()}" / name)
        made[-1].mkdir(parents=True)
        return ["sh", "-c", f'echo $$ >{made[-1]}/cgroup.procs && exec "$@"', "sh"]

    yield make
    for folder in made:
        folder.rmdir()
        folder.parent.rmdir()


def test_snapshots_name_their_pods_and_a_deployment_is_one_service(start_daemon, scratch,
                                                                   container):
    bugs = compile_program("bugs.c", scratch / "bugs")
    earlier = container("containerd", "cart-7d9f8b6c54-x9k2l", "shop", "app", "repo/cart:1")
    daemon = start_daemon(OURS + f'[kubernetes]\nbundles = ["{scratch}/*.json"]\n'
                          '[privacy]\nexclude = ["namespace=vault"]\n')
    later = container("cri-o", "cart-5c6b7d8f9-b2ndf", "shop", "app", "repo/cart:2", "container",
                      "posing")
    for place in (container("containerd", "keys-0", "vault", "app", "repo/vault:1"),
                  container("containerd"), earlier):
        crash(*place, bugs, "parse")
    analysed(daemon, 1)
    # The runtime removes a bundle with its container, and the next daemon still knows.
    daemon.kill()
    for bundle in scratch.glob("*.json"):
        bundle.unlink()
    daemon.start()
    crash(*later, bugs, "price")

    snapshots = analysed(daemon, 2)
    assert [[each["trigger"][key] for key in ("pod", "namespace", "container", "image")]
            for each in snapshots] == [["cart-7d9f8b6c54-x9k2l", "shop", "app", "repo/cart:1"],
                                       ["cart-5c6b7d8f9-b2ndf", "shop", "app", "repo/cart:2"]]
    assert {each["service"] for each in snapshots} == {f"pod shop/cart/app: {bugs}"}
    assert len(daemon.snapshots("pod=cart", "namespace=shop", "container=app")) == 2
    assert len(daemon.json("list", "--group", "image=cart:2")["bugs"]) == 1
    text = daemon.ctl("show", "latest", "image=cart:1").stdout
    assert "in parse" in text and "pod shop/cart-7d9f8b6c54-x9k2l, container app" in text


@pytest.fixture
def cluster(scratch):
    """A function that runs helm on an API server, which has no nodes."""
    etcd, peer, api = (f"127.0.0.1:{free_port()}" for _ in range(3))
    run("openssl", "genrsa", "-out", scratch / "key")
    (scratch / "tokens").write_text("token,admin,1,system:masters\n")
    commands = [
        [installed("etcd", "etcd"), f"--data-dir={scratch}/etcd",
         f"--listen-client-urls=http://{etcd}", f"--advertise-client-urls=http://{etcd}",
         f"--listen-peer-urls=http://{peer}"],
        [installed("kubernetes", "kube-apiserver"), f"--etcd-servers=http://{etcd}",
         f"--cert-dir={scratch}/certs", "--bind-address=127.0.0.1", "--advertise-address=192.0.2.1",
         f"--secure-port={api.split(':')[1]}", f"--token-auth-file={scratch}/tokens",
         "--service-cluster-ip-range=10.0.0.0/24", "--service-account-issuer=https://localhost",
         f"--service-account-key-file={scratch}/key", "--disable-admission-plugins=ServiceAccount",
         f"--service-account-signing-key-file={scratch}/key"]]
    program = installed("helm", "helm")

    def ask(path, *arguments):
        return run("curl", "-sk", "--noproxy", "*", "-H", "Authorization: Bearer token", "-H",
                   "Content-Type: application/json", *arguments, f"https://{api}{path}",
                   check=False).stdout

    def helm(*arguments, **options):
        return run(program, f"--kube-apiserver=https://{api}", "--kube-token=token",
                   "--kube-insecure-skip-tls-verify", *arguments, env={"HOME": str(scratch)},
                   **options)

    with contextlib.ExitStack() as stack:
        for command in commands:
            server = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(server.kill)
        wait_for(lambda: ask("/readyz") == "ok", "the API server", 120)
        yield helm, ask


def test_an_api_server_takes_the_chart_and_its_pod(cluster, scratch):
    helm, ask = cluster
    assert "set image.repository" in helm("install", "itraced", CHART, check=False).stderr
    (scratch / "values.toml").write_text('[privacy]\nexclude = ["namespace=vault"]\n')
    settings = ["--namespace=itraced", "--set=image.repository=example.com/itraced,secret=s3",
                f"--set-file=config={scratch}/values.toml"]
    helm("lint", "--strict", CHART, *settings)
    assert helm("install", "itraced", CHART, "--create-namespace", *settings).stderr == ""

    stored = json.loads(ask("/apis/apps/v1/namespaces/itraced/daemonsets/itraced"))
    spec = stored["spec"]["template"]["spec"]
    version = run(BIN / "itraced", "--version").stdout.split()[1]
    assert {each["image"] for each in spec["containers"]} == {f"example.com/itraced:{version}"}
    assert not any(each["securityContext"].get("privileged") for each in spec["containers"])
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "one"}, "spec": spec}
    made = ask("/api/v1/namespaces/itraced/pods?fieldValidation=Strict", "-d", json.dumps(pod))
    assert json.loads(made)["kind"] == "Pod", made

    (scratch / "conf.d").mkdir()
    (scratch / "itraced.toml").touch()
    secret = json.loads(ask("/api/v1/namespaces/itraced/secrets/itraced-config"))
    for name, content in secret["data"].items():
        (scratch / "conf.d" / name).write_text(run("base64", "-d", input=content).stdout)
    assert "vault" in (scratch / "conf.d/50-values.toml").read_text()
    run(BIN / "itraced", "--check-config", "--config", scratch / "itraced.toml")
