# As `diploid-mesh init` writes it. No one has the private keys of this example vault.
id: ada
name: ada
description: Plans the work
role: planner
transports:
  hermes_webhook:
    protocol: hermes-webhook
    url: http://127.0.0.1:8123/mesh/receive
    auth:
      public_key: |
        -----BEGIN PUBLIC KEY-----
        MCowBQYDK2VwAyEAM8570iOP7lE5GUZtZAslnE68KpN8VKCra6NVuB86tQA=
        -----END PUBLIC KEY-----
