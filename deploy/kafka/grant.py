"""Give a Kafka user the ACLs of a role in acls.toml. The config's [kafka.client] must be an administrator's."""

import argparse
import sys
import tomllib
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from shoal.config import ConfigError, load_config

ROLES = tomllib.loads(Path(__file__).with_name("acls.toml").read_text())


def grants(role, user, prefix):
    """Each as (kind of resource, name, pattern, operation)."""
    literal, prefixed = ResourcePatternType.LITERAL, ResourcePatternType.PREFIXED
    if role.get("everything"):
        for kind in (ResourceType.TOPIC, ResourceType.GROUP, ResourceType.TRANSACTIONAL_ID):
            yield kind, f"{prefix}.", prefixed, AclOperation.ALL
        return
    for access, operation in (("read", AclOperation.READ), ("write", AclOperation.WRITE)):
        for topic in role.get(access, ()):
            yield ResourceType.TOPIC, f"{prefix}.{topic}", literal, operation
    yield ResourceType.GROUP, f"{user}.", prefixed, AclOperation.READ


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=ROLES)
    parser.add_argument("user", help="the SASL user's name, or the certificate's")
    parser.add_argument("--config", type=Path, help="Shoal's config file")
    arguments = parser.parse_args()
    try:
        kafka = load_config(arguments.config).kafka
        if "bootstrap.servers" not in kafka.client:
            raise ConfigError('no broker is set; add "bootstrap.servers" to [kafka.client]')
        admin = AdminClient(dict(kafka.client))
        bindings = [
            AclBinding(kind, name, pattern, f"User:{arguments.user}", "*", operation, AclPermissionType.ALLOW)
            for kind, name, pattern, operation in grants(ROLES[arguments.role], arguments.user, kafka.prefix)
        ]
        for binding, creation in admin.create_acls(bindings, request_timeout=30).items():
            creation.result()
            print(f"{binding.principal} may {binding.operation.name} {binding.restype.name.lower()} {binding.name}")
    except (ConfigError, KafkaException) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
