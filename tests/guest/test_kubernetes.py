"""The image and the chart's pod, under a kubelet, containerd and runc. There is no API server."""

import json
import subprocess

import pytest
import yaml

from vm import image, service

ROOT = image.GUEST_DIR.parents[1]
KUBELET = image.cache_dir() / "kubernetes/bin/kubelet"
HELM = image.cache_dir() / "helm/bin/helm"

CONTAINERD = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "example.com/shop:1"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
"""
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "staticPodPath": "/srv/pods", "fileCheckFrequency": "2s", "cgroupDriver": "systemd",
    "enableServer": False, "healthzPort": 0, "makeIPTablesUtilChains": False, "resolvConf": "",
    "authentication": {"webhook": {"enabled": False}}, "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock"}

# Its first program does nothing, as a pod's sandbox must.
SHOP_IMAGE = f"""set -e; mkdir root
    echo 'int pause(void); int main(void) {{ pause(); }}' | gcc -static -xc - -o root/pause
    gcc -static -g -O1 {ROOT}/tests/integration/programs/bugs.c -o root/bugs
    tar -c --owner=0 --group=0 -f layer.tar -C root .
    umoci init --layout layout; umoci new --image layout:1
    umoci raw add-layer --image layout:1 layer.tar
    umoci config --image layout:1 --config.entrypoint /pause
    tar -c -f shop.tar -C layout oci-layout index.json blobs"""


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def add_pod(guest, name, namespace, spec):
    """The guest has no network plugin."""
    guest.write(f"/srv/pods/{name}.json", json.dumps({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace},
        "spec": {**spec, "hostNetwork": True}}))


@pytest.fixture
def node(guest, tmp_path):
    if not KUBELET.exists() or not HELM.exists():
        pytest.skip("the kubelet and helm are not installed")
    subprocess.run(["sh", "-c", SHOP_IMAGE], cwd=tmp_path, check=True)
    archive = ROOT / output_of(ROOT / "scripts/image").splitlines()[-1]
    guest.write("/etc/containerd/config.toml", CONTAINERD)
    guest.write("/srv/kubelet.json", json.dumps(KUBELET_CONFIG))
    guest.run(f"""mkdir -p /srv/pods; cp {guest.put(KUBELET)} /srv; systemctl start containerd
        ctr -n k8s.io images import --base-name example.com/itraced {guest.put(archive)}
        ctr -n k8s.io images import --base-name example.com/shop {guest.put(tmp_path / "shop.tar")}
        systemd-run --unit kubelet /srv/kubelet --config /srv/kubelet.json""")
    yield guest
    print(guest.run("journalctl -u kubelet | tail -n 40; tail -n 40 /var/log/pods/*/*/*",
                    check=False).stdout)
    # The kubelet has changed the kernel's settings.
    guest.run("sync")
    guest.reset()
    guest.run("rm -rf /srv/{pods,kubelet*,node} /var/lib/{kubelet,containerd} /var/log/pods")


def test_the_pod_catches_a_crash_in_another_and_keeps_history_over_a_restart(node):
    chart = output_of(HELM, "template", "itraced", ROOT / "packaging/helm/itraced", "--set",
                      "image.repository=example.com/itraced,stateDir=/srv/node/state",
                      "--kube-version=1.34", "--set-file=config=/dev/stdin",
                      input=service.BASE_SETTINGS)
    secret, daemon_set = yaml.safe_load_all(chart)
    spec = daemon_set["spec"]["template"]["spec"]
    # A pod that no API server has given cannot have a Secret.
    for name, content in secret["data"].items():
        node.run(f"echo {content} | base64 -d | install -D /dev/stdin /srv/node/config/{name}")
    spec["volumes"] = [{"name": "config", "hostPath": {"path": "/srv/node/config"}}
                       if "secret" in volume else volume for volume in spec["volumes"]]
    add_pod(node, "itraced", "itraced", spec)

    inside = "nsenter --mount --target $(pgrep -xo itraced) itracectl"

    def ctl(arguments):
        node.wait_until(f"{inside} status", timeout=400)
        return json.loads(node.run(f"{inside} --json {arguments}").stdout)

    before = ctl("status")
    assert before["warnings"] == [] and before["crash_detection"] == "freeze"
    assert {source["state"] for source in before["sources"]} == {"recording"}
    node.run(f"kill {before['pid']}; while kill -0 {before['pid']}; do sleep 0.2; done")
    after = ctl("status")
    assert after["adopted"] and service.event_ids(after) == service.event_ids(before)
    assert after["pid"] != before["pid"] and after["keeper_pid"] == before["keeper_pid"]

    add_pod(node, "cart", "shop", {"restartPolicy": "Never", "containers": [
        {"name": "app", "image": "example.com/shop:1", "command": ["/bugs", "price"]}]})
    (snapshot,) = service.wait_for(
        lambda: [each for each in ctl("list namespace=shop")["snapshots"] if "analysis" in each],
        "the crash", 300)
    assert [snapshot["trigger"][key] for key in ("pod", "container", "image", "exe")] == [
        "cart-guest", "app", "example.com/shop:1", "/bugs"]
    assert "died of SIGSEGV in price at bugs.c:" in node.run(f"{inside} show latest").stdout
    assert snapshot["analysis"]["site"].startswith("price at bugs.c:")
