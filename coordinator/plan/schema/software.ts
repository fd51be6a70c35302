import { z } from "zod";
import { AGENT_PORT } from "../../../shared/product.ts";
import { parseImageRef } from "../../../shared/registry/reference.ts";
import { ARCHES } from "../../../shared/values/arch.ts";
import { InvalidValue } from "../../../shared/values/invalid-value.ts";
import { parseVersion } from "../../../shared/values/version.ts";
import { absolutePath, httpUrl, parsed, passThrough, port } from "./fields.ts";

/** It is written into a unit and a script, and deleted with the agent. */
const agentFolder = parsed((text) => {
  const folder = text.replace(/\/+$/, "");
  const remedy = "Give a folder named kkctl that lasts through a reboot, such as /usr/local/lib/kkctl.";
  if (!/^(\/\w[\w.-]*)+\/kkctl$/.test(folder)) throw new InvalidValue(`${JSON.stringify(text)} cannot hold the agent`, remedy);
  const taken = /^\/(var\/lib\/kkctl|(var\/)?(run|tmp)|dev|proc|sys)(?=\/|$)/.exec(folder)?.[0];
  if (taken) throw new InvalidValue(`the agent's programs cannot be kept in ${taken}`, remedy);
  return folder;
});

export const agent = z.strictObject({
  port: port.default(AGENT_PORT),
  folder: agentFolder
    .optional()
    .describe("Where a new agent's programs go. It must be named kkctl. The default is /opt/kkctl."),
  runtime: z
    .partialRecord(z.enum(ARCHES), z.string().min(1))
    .default({})
    .describe("Another build of Node.js for the agent: the path of a `node` binary or of a release's .tar.gz."),
});

export const downloads = z
  .strictObject({ baseURL: httpUrl.optional(), folder: z.string().min(1).optional() })
  .describe("Where binaries come from in place of their publishers, laid out as <publisher's host>/<path>.");

export const containerd = z.strictObject({
  source: z
    .enum(["existing", "package", "upstream"])
    .optional()
    .describe("The default is a usable containerd that is there, else upstream."),
  version: parsed(parseVersion).optional().describe("Of the upstream release."),
  runcVersion: parsed(parseVersion).optional().describe("Of the upstream release."),
  package: z.string().min(1).optional().describe("The package's name, if it is not `containerd`."),
  dataDir: absolutePath.optional(),
  sandboxImage: parsed(parseImageRef).optional().describe("For a plan with no cluster, which would set it itself."),
  config: passThrough.describe("Further config.toml settings, in version 2's key paths."),
});
