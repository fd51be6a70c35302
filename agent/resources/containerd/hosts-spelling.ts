import { PLANNED_MARK, respellHostsToml } from "../../../shared/containerd/hosts-toml.ts";
import { HOSTS_FOLDER } from "../../../shared/containerd/names.ts";
import { parseVersion } from "../../../shared/values/version.ts";
import type { Host } from "../../host/host.ts";
import { installedContainerd } from "./facts.ts";
import { parseUnit } from "./unit.ts";
import { showUnitIfChanged } from "./unit-memo.ts";

/**
 * A planned hosts.toml with an IPv6 address, as the containerd that is installed now reads it. The coordinator cannot
 * know which that is where an earlier step installs its package. Any other file stays as it is.
 */
export async function spelledForContainerd(path: string, content: Uint8Array, host: Host): Promise<Uint8Array> {
  if (host.confined || !path.startsWith(`${HOSTS_FOLDER}/`)) return content;
  const text = Buffer.from(content).toString();
  if (!text.startsWith(PLANNED_MARK) || !text.includes("://[")) return content;
  const installed = await installedContainerd(host, parseUnit(await showUnitIfChanged(host)));
  return installed ? Buffer.from(respellHostsToml(text, parseVersion(installed.version))) : content;
}
