import { z } from "zod";
import { planDocument, type Spec } from "../plan/schema/document.ts";

/** As much of a draft as decides its cluster's images. A mistake is left for validation to report. */
export function imageSettingsOf({ kubernetes, images }: Readonly<Record<string, unknown>>): Spec | undefined {
  const nodes = [{ name: "any", address: "192.0.2.1" }];
  return z.safeParse(planDocument.shape.spec, { nodes, kubernetes, images }).data;
}
