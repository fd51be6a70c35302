import * as z from "zod";
import { planDocument } from "../../plan/schema/document.ts";

export type JsonSchema = z.core.JSONSchema.JSONSchema;

/** What a plan's fields are declared to take. */
export function declaredSchema(): JsonSchema {
  return z.toJSONSchema(planDocument, { io: "input", target: "draft-7" });
}

/** For editors, which must not underline an unquoted 262144 or 0644 that kkctl reads as text. */
export function editorSchema(): object {
  const schema = z.toJSONSchema(planDocument, {
    io: "input",
    target: "draft-7",
    reused: "ref",
    override: ({ jsonSchema }) => {
      const isFreeText = jsonSchema.type === "string" && !jsonSchema.enum && jsonSchema.const === undefined;
      if (isFreeText) Object.assign(jsonSchema, { type: ["string", "number", "boolean"] });
      if (jsonSchema.additionalProperties === false) jsonSchema.patternProperties = { "^x-": {} };
    },
  });
  return { title: "kkctl plan", ...schema };
}
