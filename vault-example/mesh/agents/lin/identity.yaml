# A Hermes peer on another machine, added by hand.
id: lin
name: lin
description: Reviews changes
role: reviewer
platform: hermes
transports:
  hermes_webhook:
    protocol: hermes-webhook
    url: https://lin.example.org/mesh/receive
    auth:
      public_key: MCowBQYDK2VwAyEAWQToYrAAAv/KZg3PxFeQDbZibX0MZXkSPni+U15LhJA=
