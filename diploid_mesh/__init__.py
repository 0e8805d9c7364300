"""Make an AI agent a peer on a signed mesh."""

from diploid_mesh.errors import MeshError

__version__ = "0.2.0"
__all__ = ["MeshError"]
