import {
  createRegistry,
  type DescFile,
  type DescService,
  fromBinary,
  type MessageInitShape,
  toBinary,
} from "@bufbuild/protobuf";
import { FileDescriptorProtoSchema } from "@bufbuild/protobuf/wkt";
import { status } from "@grpc/grpc-js";
import { Health } from "../gen/grpc/health/v1/health_pb.ts";
import {
  ServerReflection,
  type ServerReflectionRequest,
  ServerReflectionRequestSchema,
  ServerReflectionResponseSchema,
} from "../gen/grpc/reflection/v1/reflection_pb.ts";
import { codecFor } from "./wire.ts";

type Answer = MessageInitShape<typeof ServerReflectionResponseSchema>["messageResponse"];

/** It answers from the descriptors that the generated code holds anyway, so the contract is not shipped twice. */
export async function* reflect(requests: AsyncIterable<Buffer>, own: readonly DescService[]): AsyncIterable<Buffer> {
  const { serialize } = codecFor(ServerReflectionResponseSchema);
  for await (const bytes of requests) {
    const originalRequest = fromBinary(ServerReflectionRequestSchema, bytes);
    const messageResponse = answer(originalRequest, [...own, Health, ServerReflection]);
    yield serialize({ validHost: originalRequest.host, originalRequest, messageResponse });
  }
}

function answer({ messageRequest: asked }: ServerReflectionRequest, services: readonly DescService[]): Answer {
  if (asked.case === "listServices") {
    return { case: "listServicesResponse", value: { service: services.map(({ typeName }) => ({ name: typeName })) } };
  }
  const files = withImports(services.map(({ file }) => file));
  const types = createRegistry(...files);
  if (asked.case === "allExtensionNumbersOfType" && types.getMessage(asked.value)) {
    return { case: "allExtensionNumbersResponse", value: { baseTypeName: asked.value } }; // proto3 has none
  }
  let found: DescFile | undefined;
  if (asked.case === "fileByFilename") found = files.find(({ proto }) => proto.name === asked.value);
  if (asked.case === "fileContainingSymbol") {
    // A method or a field is found by what holds it.
    found = (types.get(asked.value) ?? types.get(asked.value.replace(/\.[^.]*$/, "")))?.file;
  }
  if (!found) return { case: "errorResponse", value: { errorCode: status.NOT_FOUND, errorMessage: "not found" } };
  const fileDescriptorProto = withImports([found]).map(({ proto }) => toBinary(FileDescriptorProtoSchema, proto));
  return { case: "fileDescriptorResponse", value: { fileDescriptorProto } };
}

function withImports(roots: readonly DescFile[]): DescFile[] {
  const files = new Set(roots);
  for (const file of files) for (const imported of file.dependencies) files.add(imported);
  return [...files];
}
