import * as z from "zod";
import { AGENT_PORT } from "../../shared/product.ts";
import { parseImageRef } from "../../shared/registry/reference.ts";
import { ARCHES } from "../../shared/values/arch.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import { parseVersion } from "../../shared/values/version.ts";
import { absolutePath, httpUrl, localPath, matching, parsed, passThrough, port } from "./fields.ts";

/** The agent's folder. The rules are strict, as it is written into a unit and a script, and deleted with the agent. */
const agentFolder = parsed((text) => {
  const folder = text.replace(/\/+$/, "");
  const remedy = "Give a folder named kkctl that lasts through a reboot, such as /usr/local/lib/kkctl.";
  if (!/^(\/\w[\w.-]*)+\/kkctl$/.test(folder))
    throw new InvalidValue(`${JSON.stringify(text)} cannot hold the agent`, remedy);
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
    .partialRecord(z.enum(ARCHES), localPath)
    .default({})
    .describe("Another build of Node.js for the agent: the path of a `node` binary or of a release's .tar.gz."),
});

const downloadKey = matching(
  /^[^\s/]+\/[^\s/]\S*$/,
  "a download's host and path",
  "Write its publisher's URL without https://, such as dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubeadm.",
);

/** A SHA-256 digest, with or without `sha256:` and in either case, as checksum files and Windows print it. */
export const pinnedDigest = parsed((text) => {
  const hex = /^(?:sha256:)?([0-9a-f]{64})$/.exec(text.trim().toLowerCase())?.[1];
  if (hex) return `sha256:${hex}`;
  throw new InvalidValue(`${JSON.stringify(text)} is not a SHA-256 digest`, "Write sha256: and 64 hex digits.");
});

export const downloads = z
  .strictObject({
    baseURL: httpUrl.optional(),
    folder: localPath.optional(),
    kubekeyMirror: z
      .enum(["v3", "v4"])
      .optional()
      .describe("Takes binaries and charts from where this generation of KubeKey does in its zone cn."),
    releases: z
      .partialRecord(
        z.enum(["containerd", "runc", "crictl", "cni", "etcd", "helm", "docker", "cri-dockerd", "harbor", "compose"]),
        parsed(parseVersion),
      )
      .optional()
      .describe("The releases that the downloads have. Each replaces kkctl's default, and installs nothing by itself."),
    digests: z
      .record(downloadKey, pinnedDigest)
      .default({})
      .describe("The SHA-256 of a binary, chart or manifest, by its publisher's host and path. Any other is refused."),
    pinnedOnly: z.boolean().default(false).describe("Refuses every download that has no digest in the plan."),
  })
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
