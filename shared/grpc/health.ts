import { type DescService, fromBinary } from "@bufbuild/protobuf";
import { KkError } from "../errors.ts";
import {
  HealthCheckRequestSchema,
  HealthCheckResponseSchema,
  HealthCheckResponse_ServingStatus as Status,
} from "../gen/grpc/health/v1/health_pb.ts";
import { poll } from "../poll.ts";
import { codecFor } from "./wire.ts";

interface Subject {
  readonly services: readonly DescService[];
  readonly isServing: () => Promise<boolean>;
}

const WATCH_PAUSE_MS = 1_000;
const { serialize } = codecFor(HealthCheckResponseSchema);

export async function check(request: Buffer, subject: Subject): Promise<Buffer> {
  const { service } = fromBinary(HealthCheckRequestSchema, request);
  const status = await statusOf(service, subject);
  if (status !== Status.SERVICE_UNKNOWN) return serialize({ status });
  const remedy = "Leave the name out to ask about the whole server.";
  throw new KkError({ code: "not-found", message: `this server has no service ${service}`, remedy });
}

export async function* watch(request: Buffer, subject: Subject, signal: AbortSignal): AsyncIterable<Buffer> {
  const { service } = fromBinary(HealthCheckRequestSchema, request);
  let told: Status | undefined;
  for await (const _ of poll({ intervalMs: WATCH_PAUSE_MS, signal })) {
    const status = await statusOf(service, subject);
    if (status !== told) yield serialize({ status });
    told = status;
  }
}

async function statusOf(service: string, { services, isServing }: Subject): Promise<Status> {
  if (service !== "" && !services.some(({ typeName }) => typeName === service)) return Status.SERVICE_UNKNOWN;
  return (await isServing()) ? Status.SERVING : Status.NOT_SERVING;
}
