"""An administrator's plain client for the cluster under test."""

import ssl

import httpx
from kubernetes import client, config


class Kube:
    def __init__(self, kubeconfig):
        settings = client.Configuration()
        config.load_kube_config(str(kubeconfig), client_configuration=settings, persist_config=False)
        self.url, self.ca_file = settings.host, settings.ssl_ca_cert
        self.headers = {each["key"]: each["value"] for each in settings.auth_settings().values()}
        self.tls = ssl.create_default_context(cafile=self.ca_file)
        if settings.cert_file:
            self.tls.load_cert_chain(settings.cert_file, settings.key_file)
        self.http = httpx.Client(base_url=self.url, headers=self.headers, verify=self.tls, timeout=60, trust_env=False)

    def call(self, method, path, body=None, **query):
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        reply = self.http.request(method, path, json=body, params=query, headers=headers)
        assert reply.is_success, f"{method} {path}: {reply.text}"
        return reply.json()

    def create(self, manifest, namespace=None, **query):
        version, namespace = manifest["apiVersion"], manifest["metadata"].get("namespace", namespace)
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return self.call(
            "POST", f"{root}{scope}/{manifest['kind'].lower()}s", manifest, fieldValidation="Strict", **query
        )


def kubeconfig(server, token, ca_file=None, namespace="default"):
    """As JSON-ready data."""
    cluster = {"server": server} | ({"certificate-authority": str(ca_file)} if ca_file else {})
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
    }
