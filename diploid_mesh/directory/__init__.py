"""Who is who: our key, the vault and the registry."""
