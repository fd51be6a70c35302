import { z } from "zod";
import { parseImageRef } from "../../shared/registry/reference.ts";
import type { Version } from "../../shared/values/version.ts";
import { parsed, passThrough } from "./fields.ts";

export const k3s = z
  .strictObject({
    disable: z
      .array(z.enum(["traefik", "servicelb", "local-storage", "metrics-server", "runtimes"]))
      .default([])
      .describe("Components that come with k3s and are not wanted."),
    images: z
      .array(parsed(parseImageRef))
      .default([])
      .describe("The lines of the release's k3s-images.txt, to pull. The default is the release's air-gap archive."),
    serverConfig: passThrough.describe("Further keys of config.yaml on control planes."),
    agentConfig: passThrough.describe("Further keys of config.yaml on every node."),
  })
  .prefault({})
  .describe("For `distribution: k3s`.");

/** `v1.30.4-k3s`, `v1.30.4-k3s1` and a bare `v1.30.4` all mean the release `v1.30.4+k3s1`. */
export function k3sRelease(version: Version): Version {
  const match = /^(?:[-+]k3s(\d*))?$/i.exec(version.suffix);
  return match ? { ...version, suffix: `+k3s${match[1] || 1}` } : version;
}
