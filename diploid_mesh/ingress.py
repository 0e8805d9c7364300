"""The `ingress_module` that diploid-agent loads."""

from diploid_mesh.hosts.diploid.ingress import Ingress

__all__ = ["Ingress"]
