import { once } from "node:events";
import { type DescMethod, fromBinary, type MessageInitShape, type MessageShape } from "@bufbuild/protobuf";
import type { GenService, GenServiceMethods } from "@bufbuild/protobuf/codegenv2";
import * as grpc from "@grpc/grpc-js";
import { onAbort } from "../abort.ts";
import { memoised } from "../collections.ts";
import { KkError } from "../errors.ts";
import { ProblemsSchema } from "../gen/kkctl/v1/common_pb.ts";
import { type Codec, codecFor, PROBLEMS_TRAILER } from "./wire.ts";

export interface CallOptions {
  readonly signal?: AbortSignal;
  readonly timeoutMs?: number;
}

type Method = GenServiceMethods[string];
type Request<M extends Method> = MessageInitShape<M["input"]>;
type Stub<M extends Method> = M["methodKind"] extends "server_streaming"
  ? (request: Request<M>, options?: CallOptions) => AsyncIterable<MessageShape<M["output"]>>
  : M["methodKind"] extends "client_streaming"
    ? (requests: AsyncIterable<Request<M>>, options?: CallOptions) => Promise<MessageShape<M["output"]>>
    : (request: Request<M>, options?: CallOptions) => Promise<MessageShape<M["output"]>>;

export type Client<Service> =
  Service extends GenService<infer Methods> ? { [Name in keyof Methods]: Stub<Methods[Name]> } : never;

/** Explains a failure that carries no problems of its own: one of the transport, or of another project's server. */
export type Explain = (error: grpc.ServiceError) => KkError;

/** A typed client whose calls fail only with KkError. The caller closes the channel. */
export function createClient<Methods extends GenServiceMethods>(
  service: GenService<Methods>,
  channel: grpc.Client,
  explain: Explain,
): Client<GenService<Methods>> {
  const stubs = service.methods.map((method) => {
    const call = method.methodKind === "server_streaming" ? serverStream : singleReply;
    return [
      method.localName,
      (input: unknown, options: CallOptions = {}) => call(channel, method, input, options, explain),
    ];
  });
  return Object.fromEntries(stubs) as Client<GenService<Methods>>;
}

/** A coordinator has a client for every node, and they all share these. */
const wireForms = new WeakMap<DescMethod, [path: string, Codec["serialize"], Codec["deserialize"]]>();

function wireFormOf(method: DescMethod): [string, Codec["serialize"], Codec["deserialize"]] {
  return memoised(wireForms, method, () => [
    `/${method.parent.typeName}/${method.name}`,
    codecFor(method.input).serialize,
    codecFor(method.output).deserialize,
  ]);
}

async function* serverStream(
  channel: grpc.Client,
  method: DescMethod,
  request: unknown,
  options: CallOptions,
  explain: Explain,
): AsyncIterable<unknown> {
  const call = channel.makeServerStreamRequest(...wireFormOf(method), request, deadlineOf(options));
  const forget = cancelOnAbort(call, options.signal);
  call.on("error", () => {}); // cancelling below emits one more, after the loop has stopped listening
  try {
    yield* call;
  } catch (caught) {
    throw fromStatus(caught as grpc.ServiceError, options, explain);
  } finally {
    forget();
    call.cancel();
  }
}

function singleReply(
  channel: grpc.Client,
  method: DescMethod,
  input: unknown,
  options: CallOptions,
  explain: Explain,
): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const ended = method.methodKind === "unary" ? undefined : new AbortController();
    const respond = (error: grpc.ServiceError | null, reply: unknown): void => {
      forget();
      ended?.abort();
      if (error) reject(fromStatus(error, options, explain));
      else resolve(reply);
    };
    let call: grpc.ClientUnaryCall;
    if (ended) {
      const stream = channel.makeClientStreamRequest(...wireFormOf(method), deadlineOf(options), respond);
      send(input as AsyncIterable<unknown>, stream, ended.signal).catch((caught: unknown) => {
        reject(caught);
        stream.cancel();
      });
      call = stream;
    } else {
      call = channel.makeUnaryRequest(...wireFormOf(method), input, deadlineOf(options), respond);
    }
    const forget = cancelOnAbort(call, options.signal);
  });
}

async function send(
  requests: AsyncIterable<unknown>,
  stream: grpc.ClientWritableStream<unknown>,
  ended: AbortSignal,
): Promise<void> {
  for await (const request of requests) {
    if (ended.aborted) return;
    if (!stream.write(request)) await once(stream, "drain", { signal: ended });
  }
  stream.end();
}

function deadlineOf({ timeoutMs }: CallOptions): grpc.CallOptions {
  return timeoutMs === undefined ? {} : { deadline: Date.now() + timeoutMs };
}

function cancelOnAbort(call: { cancel(): void }, signal: AbortSignal | undefined): () => void {
  const cancel = (): void => call.cancel();
  if (signal?.aborted) queueMicrotask(cancel);
  return signal ? onAbort(signal, cancel) : (): void => {};
}

function fromStatus(error: grpc.ServiceError, { signal }: CallOptions, explain: Explain): KkError {
  const [trailer] = error.metadata?.get(PROBLEMS_TRAILER) ?? [];
  if (trailer instanceof Buffer) return new KkError(fromBinary(ProblemsSchema, trailer).problems, { cause: error });
  if (signal?.aborted && error.code === grpc.status.CANCELLED) {
    return new KkError({ code: "cancelled", message: "the call was cancelled", remedy: "Run the command again." });
  }
  return explain(error);
}
