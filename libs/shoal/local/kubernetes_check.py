"""Whether the launcher could do its work in the cluster that the config names."""

from pathlib import Path

from kubernetes import client
from kubernetes import config as credentials
from kubernetes.config.incluster_config import SERVICE_TOKEN_FILENAME

from shoal.config import Config, ConfigError

NEEDED = [("create", "pods"), ("watch", "pods"), ("delete", "pods"), ("get", "pods/log"), ("create", "secrets")]


def check_cluster(config: Config, timeout_seconds: float) -> str:
    settings, access = config.launcher.kubernetes, client.Configuration()
    file = str(config.folder / settings.kubeconfig) if settings.kubeconfig else None
    own_namespace = Path(SERVICE_TOKEN_FILENAME).with_name("namespace")
    try:
        if not file and own_namespace.exists():
            credentials.load_incluster_config(access)  # type: ignore[no-untyped-call]
            namespace = settings.namespace or own_namespace.read_text().strip()
        else:
            credentials.load_kube_config(file, settings.context, access, persist_config=False)  # type: ignore[no-untyped-call]
            contexts, current = credentials.list_kube_config_contexts(file)  # type: ignore[no-untyped-call]
            chosen = next((each for each in contexts if each["name"] == settings.context), current)
            namespace = settings.namespace or chosen["context"].get("namespace", "default")
        access.retries = 0
        api, denied = client.AuthorizationV1Api(client.ApiClient(access)), []
        for verb, path in NEEDED:
            resource, _, part = path.partition("/")
            asked = client.V1ResourceAttributes(namespace=namespace, verb=verb, resource=resource, subresource=part)
            review = client.V1SelfSubjectAccessReview(
                spec=client.V1SelfSubjectAccessReviewSpec(resource_attributes=asked)
            )
            verdict = api.create_self_subject_access_review(review, _request_timeout=timeout_seconds).status
            if not (verdict and verdict.allowed):
                denied.append(f"{verb} {path}")
    except Exception as error:  # the client lets YAML, TLS, file and network errors through as they are
        cause = " ".join(str(error).splitlines()[:2])
        raise ConfigError(f"cannot use the cluster ({cause}); check [launcher.kubernetes] kubeconfig") from None
    if denied:
        raise ConfigError(f"may not {', '.join(denied)} in {namespace}; bind the launcher's Role to this account")
    return f"may run pods in {namespace} at {access.host}"
