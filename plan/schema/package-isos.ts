import * as z from "zod";
import { ARCHES } from "../../shared/values/arch.ts";
import { httpUrl, localPath, matching } from "./fields.ts";
import { pinnedDigest } from "./software.ts";

const packageIso = z.strictObject({
  os: matching(/^[a-z0-9][a-z0-9._-]*$/i, "an os-release ID", "Write one such as ubuntu or rocky.").describe(
    "ID in /etc/os-release.",
  ),
  version: matching(/^\w[\w.-]*$/, "an os-release VERSION_ID", "Write one such as 24.04 or 9.").describe(
    "VERSION_ID in /etc/os-release. `9` also serves 9.4. Kylin's may name a service pack, as in `V10SP3`.",
  ),
  arch: z.enum(ARCHES).default("amd64"),
  path: localPath.optional().describe("The file on this machine."),
  url: httpUrl.optional().describe("Where kkctl downloads it, if there is no file at `path`."),
  digest: pinnedDigest.optional().describe("The file's SHA-256. Any other is refused."),
});
export type PackageIso = z.output<typeof packageIso>;

export const packageISOs = z
  .array(packageIso)
  .default([])
  .describe("ISO files with an apt or dnf repository, such as KubeKey's. Nodes install from them what they hold.");
