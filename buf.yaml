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
  # WIRE_JSON by itself lets a call or a service go.
  use: [WIRE_JSON, RPC_NO_DELETE, PACKAGE_SERVICE_NO_DELETE]
