import type { DescService } from "@bufbuild/protobuf";
import type * as grpc from "@grpc/grpc-js";
import { addRawMethod, type Call, type Guard } from "./server.ts";

export interface StandardOptions {
  /** The server's own. */
  readonly services: readonly DescService[];
  readonly isServing: () => Promise<boolean>;
  readonly guards: { readonly health: Guard<unknown>; readonly reflection: Guard<unknown> };
}

/** Health and reflection. Their code and descriptors load at the first call, which most agents never get. */
export function addStandardServices(server: grpc.Server, options: StandardOptions): void {
  const { services, guards } = options;
  async function check(request: Buffer): Promise<Buffer> {
    return (await import("./health.ts")).check(request, options);
  }
  async function* watch(request: Buffer, { signal }: Call<unknown>): AsyncIterable<Buffer> {
    yield* (await import("./health.ts")).watch(request, options, signal);
  }
  async function* reflect(requests: AsyncIterable<Buffer>): AsyncIterable<Buffer> {
    yield* (await import("./reflection.ts")).reflect(requests, services);
  }
  addRawMethod(server, "/grpc.health.v1.Health/Check", "unary", check, guards.health);
  addRawMethod(server, "/grpc.health.v1.Health/Watch", "server_streaming", watch, guards.health);
  for (const version of ["v1", "v1alpha"]) {
    const path = `/grpc.reflection.${version}.ServerReflection/ServerReflectionInfo`;
    addRawMethod(server, path, "bidi_streaming", reflect, guards.reflection);
  }
}
