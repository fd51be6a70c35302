import { create, type DescMessage, fromBinary, type MessageInitShape, toBinary } from "@bufbuild/protobuf";

export interface Codec {
  readonly serialize: (value: unknown) => Buffer;
  readonly deserialize: (bytes: Buffer) => unknown;
}

export const PROBLEMS_TRAILER = "kkctl-problems-bin";

/** Room for the largest plan, and keep-alives that notice a peer that lost power. */
export const CHANNEL_OPTIONS = {
  "grpc.max_receive_message_length": 128 * 1024 * 1024,
  "grpc.keepalive_time_ms": 30_000,
  "grpc.keepalive_timeout_ms": 15_000,
  "grpc.enable_channelz": 0,
  "grpc.enable_http_proxy": 0,
  "grpc.enable_retries": 0,
} as const;

export function codecFor(schema: DescMessage): Codec {
  return {
    serialize: (value: unknown): Buffer => {
      const bytes = toBinary(schema, create(schema, value as MessageInitShape<DescMessage>));
      return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
    },
    deserialize: (bytes: Buffer): unknown => fromBinary(schema, bytes),
  };
}
