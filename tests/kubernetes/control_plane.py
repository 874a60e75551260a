"""A real etcd, API server and controller manager on loopback, with the stand-in node."""

import json
import os
import secrets
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from shoal.local.ports import free_ports
from tests.kubernetes.kube import Kube, kubeconfig
from tests.kubernetes.tools import command
from tests.support.processes import Process
from tests.support.tools import ROOT
from tests.support.waiting import eventually

START_SECONDS = 400
CONTROLLERS = "garbagecollector,resourcequota,serviceaccount,root-ca-cert-publisher"


@contextmanager
def any_cluster():
    """The cluster in the kubeconfig that SHOAL_TEST_KUBECONFIG names, or else a new one."""
    if named := os.environ.get("SHOAL_TEST_KUBECONFIG"):
        yield Kube(named)
    else:
        with own_cluster() as kube:
            yield kube


@contextmanager
def own_cluster():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shoal-kubernetes-")))
        processes = []

        def start(name, program, flags, **environment):
            arguments = [*program, *(f"--{flag}={value}" for flag, value in flags.items())]
            processes.append(Process(arguments, folder / f"{name}.log", os.environ | environment, ROOT).start())
            stack.callback(processes[-1].kill)

        def wait_for(check):
            def holds():
                for process in processes:
                    process.insist_running()
                return check()

            return eventually(holds, START_SECONDS, 0.2, (AssertionError, httpx.TransportError))

        etcd_port, peer_port, api_port, node_port = free_ports(4)
        etcd, peer, token = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer_port}", secrets.token_hex(16)
        certificate, key, admin = folder / "apiserver.crt", folder / "accounts.key", folder / "admin.json"
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        key.write_bytes(_new_key())
        admin.write_text(json.dumps(kubeconfig(f"https://127.0.0.1:{api_port}", token, certificate)))

        etcd_flags = {
            "data-dir": folder / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peer,
        }
        start("etcd", command("etcd"), etcd_flags, ETCD_UNSUPPORTED_ARCH="arm64")
        for _ in range(2):  # so that version 1 is from before the API server's time, as in any cluster with a past
            wait_for(lambda: httpx.post(f"{etcd}/v3/kv/put", json={"key": "AA=="}, trust_env=False).is_success)
        api_flags = {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": api_port,
            "cert-dir": folder,
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-account-issuer": "shoal-test",
            "service-cluster-ip-range": "10.0.0.0/24",
            "endpoint-reconciler-type": "none",
            "kubelet-preferred-address-types": "InternalIP",
            "allow-privileged": "true",
        }
        start("apiserver", command("kube-apiserver"), api_flags)
        wait_for((folder / "apiserver.key").exists)
        kube = Kube(admin)
        stack.callback(kube.http.close)
        wait_for(lambda: kube.http.get("/readyz").is_success)
        controller_flags = {
            "kubeconfig": admin,
            "controllers": CONTROLLERS,
            "root-ca-file": certificate,
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": 1000,
            "kube-api-burst": 1000,
        }
        start("controllers", command("kube-controller-manager"), controller_flags)
        start("node", [sys.executable, "-m", "tests.kubernetes.node", str(folder), str(node_port)], {})
        wait_for(lambda: kube.call("GET", "/api/v1/nodes")["items"])
        wait_for(lambda: kube.call("GET", "/api/v1/namespaces/default/serviceaccounts/default"))
        kube.volumes, kube.processes = folder / "volumes", processes
        yield kube


def _new_key():
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
