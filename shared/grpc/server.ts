import { once } from "node:events";
import type { PeerCertificate } from "node:tls";
import { create, type DescMethod, type MessageInitShape, type MessageShape, toBinary } from "@bufbuild/protobuf";
import type { GenService, GenServiceMethods } from "@bufbuild/protobuf/codegenv2";
import * as grpc from "@grpc/grpc-js";
import { exitStatusOf, KkError, toKkError } from "../errors.ts";
import { ProblemsSchema } from "../gen/kkctl/v1/common_pb.ts";
import { widenUploadWindows } from "./window.ts";
import { codecFor, PROBLEMS_TRAILER } from "./wire.ts";

export interface Call<Caller> {
  readonly caller: Caller;
  /** The caller's address and port, which tell one connection from another. */
  readonly peer: string;
  /** Aborts when the caller cancels or goes away. */
  readonly signal: AbortSignal;
}

type Method = GenServiceMethods[string];
type Reply<M extends Method> = MessageInitShape<M["output"]>;
type Handler<M extends Method, Caller> = M["methodKind"] extends "server_streaming"
  ? (request: MessageShape<M["input"]>, call: Call<Caller>) => AsyncIterable<Reply<M>>
  : M["methodKind"] extends "client_streaming"
    ? (requests: AsyncIterable<MessageShape<M["input"]>>, call: Call<Caller>) => Promise<Reply<M>>
    : M["methodKind"] extends "bidi_streaming"
      ? (requests: AsyncIterable<MessageShape<M["input"]>>, call: Call<Caller>) => AsyncIterable<Reply<M>>
      : (request: MessageShape<M["input"]>, call: Call<Caller>) => Promise<Reply<M>>;

export type Handlers<Service, Caller> =
  Service extends GenService<infer Methods> ? { [Name in keyof Methods]: Handler<Methods[Name], Caller> } : never;

/** Says who is calling a method (by its camel-case name), or throws to refuse the call. */
export type Guard<Caller> = (certificate: PeerCertificate | undefined, method: string) => Caller | Promise<Caller>;

type ServerCall = grpc.ServerDuplexStream<unknown, unknown> & { request?: unknown };
type AnyHandler<Caller> = (input: unknown, call: Call<Caller>) => Promise<unknown> | AsyncIterable<unknown>;

export function addService<Methods extends GenServiceMethods, Caller>(
  server: grpc.Server,
  service: GenService<Methods>,
  handlers: NoInfer<Handlers<GenService<Methods>, Caller>>,
  guard: Guard<Caller>,
): void {
  const byName = handlers as Record<string, AnyHandler<Caller>>;
  for (const method of service.methods) {
    const handler = byName[method.localName];
    if (!handler) throw new Error(`${service.typeName} has no handler for ${method.name}`);
    server.register(
      `/${service.typeName}/${method.name}`,
      adapt(method, handler, guard) as grpc.UntypedHandleCall,
      codecFor(method.output).serialize,
      codecFor(method.input).deserialize,
      HANDLER_TYPES[method.methodKind],
    );
  }
}

/** For a handler that decodes and encodes its own messages. */
export function addRawMethod<Input extends Buffer | AsyncIterable<Buffer>, Caller>(
  server: grpc.Server,
  path: string,
  methodKind: DescMethod["methodKind"],
  handler: (input: Input, call: Call<Caller>) => Promise<Buffer> | AsyncIterable<Buffer>,
  guard: Guard<Caller>,
): void {
  const asItIs = (bytes: Buffer): Buffer => bytes;
  const adapted = adapt({ methodKind, localName: path }, handler as AnyHandler<Caller>, guard);
  server.register(path, adapted as grpc.UntypedHandleCall, asItIs, asItIs, HANDLER_TYPES[methodKind]);
}

/** Resolves to the port, which the system chooses if the address ends in `:0`. */
export function listen(server: grpc.Server, address: string, credentials: grpc.ServerCredentials): Promise<number> {
  widenUploadWindows();
  return new Promise((resolve, reject) => {
    server.bindAsync(address, credentials, (error, port) => {
      if (!error) return resolve(port);
      const message = `cannot listen on ${address}: ${error.message}`;
      reject(new KkError({ code: "unreachable", message, remedy: "Free that port, or choose another." }));
    });
  });
}

const HANDLER_TYPES = {
  unary: "unary",
  server_streaming: "serverStream",
  client_streaming: "clientStream",
  bidi_streaming: "bidi",
} as const;

function adapt<Caller>(
  { methodKind, localName }: Pick<DescMethod, "methodKind" | "localName">,
  handler: AnyHandler<Caller>,
  guard: Guard<Caller>,
): (call: ServerCall, respond?: grpc.sendUnaryData<unknown>) => Promise<void> {
  const streamsIn = methodKind === "client_streaming" || methodKind === "bidi_streaming";

  return async (call, respond) => {
    const controller = new AbortController();
    const cancel = (): void => controller.abort();
    call.once("cancelled", cancel);
    try {
      const caller = await guard(call.getAuthContext()?.sslPeerCertificate, localName);

      // A handler that stops reading must still be able to send its status.
      const input = streamsIn ? call.iterator({ destroyOnReturn: false }) : call.request;
      const reply = handler(input, { caller, peer: call.getPeer(), signal: controller.signal });
      if (respond) return respond(null, await reply);
      for await (const message of reply as AsyncIterable<unknown>) {
        if (controller.signal.aborted) return;
        if (!call.write(message)) await once(call, "drain", { signal: controller.signal });
      }
      call.end();
    } catch (caught) {
      if (respond) respond(toStatus(caught));
      else call.emit("error", toStatus(caught));
    } finally {
      call.off("cancelled", cancel);
    }
  };
}

// Trailers are small. A call that can have a long report returns it in its response.
const MOST_PROBLEMS_IN_TRAILER = 20;

function toStatus(caught: unknown): Partial<grpc.StatusObject> {
  const error = toKkError(caught);
  const problems = error.problems.slice(0, MOST_PROBLEMS_IN_TRAILER);
  const metadata = new grpc.Metadata();
  metadata.set(PROBLEMS_TRAILER, Buffer.from(toBinary(ProblemsSchema, create(ProblemsSchema, { problems }))));
  return { code: statusCodeOf(error), details: error.message.slice(0, 1000), metadata };
}

function statusCodeOf(error: KkError): grpc.status {
  if (error.code === "not-allowed") return grpc.status.PERMISSION_DENIED;
  if (error.code === "not-found") return grpc.status.NOT_FOUND;
  if (error.code === "internal") return grpc.status.INTERNAL;
  return exitStatusOf(error.problems) === 2 ? grpc.status.INVALID_ARGUMENT : grpc.status.FAILED_PRECONDITION;
}
