"""`shoal doctor` asks the cluster what the launcher's account may do."""

import json

import pytest

from shoal.config import Config, ConfigError
from shoal.config.launcher import KubernetesConfig, LauncherConfig
from shoal.local.kubernetes_check import check_cluster
from tests.kubernetes.installation import Namespace
from tests.kubernetes.kube import kubeconfig
from tests.support.waiting import eventually


def test_the_charts_role_is_enough_and_only_in_its_own_namespace(kube, tmp_path):
    def check(**settings):
        return check_cluster(
            Config(launcher=LauncherConfig(kubernetes=KubernetesConfig(kubeconfig=file, **settings))), 60
        )

    with Namespace(kube) as namespace:
        file = tmp_path / "kubeconfig.json"
        file.write_text(json.dumps(kubeconfig(kube.url, namespace.launcher_token(), kube.ca_file, namespace.name)))
        assert eventually(check, ignoring=ConfigError).startswith(f"may run pods in {namespace.name}")
        with pytest.raises(ConfigError, match=r"may not create pods, .* in default; bind"):
            check(namespace="default")
