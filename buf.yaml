version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
  ignore:
    # Other projects' contracts: their names are not ours to choose.
    - proto/runtime
    - proto/grpc
breaking:
  use: [WIRE_JSON]
