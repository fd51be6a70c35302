import type { PeerCertificate } from "node:tls";
import * as grpc from "@grpc/grpc-js";
import { KkError } from "../../shared/errors.ts";
import { AccessService } from "../../shared/gen/kkctl/v1/access_pb.ts";
import { CoordinatorService } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { RemoteService } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import { ReplicaService } from "../../shared/gen/kkctl/v1/replica_pb.ts";
import { addService } from "../../shared/grpc/server.ts";
import { addStandardServices } from "../../shared/grpc/standard.ts";
import { CHANNEL_OPTIONS } from "../../shared/grpc/wire.ts";
import { requireRole } from "../../shared/tls/identity.ts";
import { accessHandlers } from "../access/handlers.ts";
import { admitPerson } from "../access/people.ts";
import { isReady } from "../store/store.ts";
import type { Api, ApiHandlers } from "./api.ts";
import { planHandlers } from "./plan-handlers.ts";
import { remoteHandlers } from "./remote-handlers.ts";
import { runHandlers } from "./run-handlers.ts";
import { statusHandlers } from "./status-handlers.ts";
import { supportHandlers } from "./support-handlers.ts";

/** The calls that a viewer may make. All others are for admins, even a diff, which runs the plan's guards as root. */
const VIEWER_METHODS: readonly string[] = [
  "watchRun",
  "listRuns",
  "getRun",
  "getStatus",
  "watchStatus",
] satisfies (keyof ApiHandlers)[];

/**
 * Makes the coordinator's gRPC server. `onCall` is told when a call opens, and gives a function to be called when it
 * closes.
 */
export function createApiServer(api: Api, onCall: () => () => void): grpc.Server {
  const countCalls: grpc.ServerInterceptor = (_method, call) =>
    new grpc.ServerInterceptingCall(call, { start: (next) => next({ onCancel: onCall() }) });
  const server = new grpc.Server({ ...CHANNEL_OPTIONS, interceptors: [countCalls] });

  const handlers: ApiHandlers = {
    ...planHandlers(api),
    ...runHandlers(api),
    ...statusHandlers(api),
    ...supportHandlers(api),
  };
  addService(server, CoordinatorService, handlers, (certificate: PeerCertificate | undefined, method: string) =>
    VIEWER_METHODS.includes(method)
      ? admitPerson(api, certificate, "admin", "viewer")
      : admitPerson(api, certificate, "admin"),
  );
  addService(server, AccessService, accessHandlers(api), (certificate: PeerCertificate | undefined) =>
    admitPerson(api, certificate, "admin"),
  );
  addService(server, RemoteService, remoteHandlers(api), (certificate: PeerCertificate | undefined) =>
    admitPerson(api, certificate, "admin"),
  );

  async function* getBlob({ digest }: { readonly digest: string }): AsyncIterable<{ data: Uint8Array }> {
    if (!(await api.blobs.local.has(digest))) {
      throw new KkError({
        code: "blob-invalid",
        message: `this replica lacks ${digest}`,
        remedy: "Apply the plan again.",
      });
    }
    for await (const data of api.blobs.local.read(digest)) yield { data };
  }
  addService(server, ReplicaService, { getBlob }, (certificate) => requireRole(certificate, "coordinator"));
  addStandardServices(server, {
    services: [CoordinatorService, AccessService, RemoteService, ReplicaService],
    isServing: () => isReady(api.store),
    guards: {
      // Health checks skip revocations: those are in the store, and health must answer when the store does not.
      health: (certificate) => requireRole(certificate, "admin", "viewer", "coordinator"),
      reflection: (certificate) => admitPerson(api, certificate, "admin", "viewer", "coordinator"),
    },
  });
  return server;
}
