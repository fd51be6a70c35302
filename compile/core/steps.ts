import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { type Blob, BlobSchema, type Source } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type Step, StepSchema } from "../../shared/gen/kkctl/v1/step_pb.ts";

export type StepKind = NonNullable<MessageInitShape<typeof StepSchema>["kind"]>;

export interface StepOptions {
  readonly restart?: string[];
  readonly source?: Source;
}

export interface FileOptions extends StepOptions {
  readonly mode?: number;
  readonly owner?: string;
  readonly group?: string;
  readonly sensitive?: boolean;
}

export function step(id: string, kind: StepKind, { restart, source }: StepOptions = {}): Step {
  return create(StepSchema, { id, kind, restart, source });
}

export function fileStep(path: string, content: string | Blob, options: FileOptions = {}): Step {
  const { sensitive, mode = sensitive ? 0o600 : 0o644, owner, group } = options;
  const body =
    typeof content === "string"
      ? ({ case: "content", value: Buffer.from(content) } as const)
      : ({ case: "blob", value: content } as const);
  return step(`file:${path}`, { case: "file", value: { path, body, mode, owner, group, sensitive } }, options);
}

export function blockStep(path: string, marker: string, content: string, options?: StepOptions): Step {
  return step(`block:${path}#${marker}`, { case: "block", value: { path, marker, content } }, options);
}

/** The step that enables a unit. With `running` left out, the unit is neither started nor stopped. */
export function serviceStep(unit: string, running?: boolean): Step {
  return step(`service:${unit}`, { case: "service", value: { unit, enabled: true, running } });
}

/** Every blob that a step refers to, at any depth. */
export function blobsIn(value: unknown): Blob[] {
  if (typeof value !== "object" || value === null || value instanceof Uint8Array) return [];
  if ("$typeName" in value && value.$typeName === BlobSchema.typeName) return [value as Blob];
  return Object.values(value).flatMap(blobsIn);
}
