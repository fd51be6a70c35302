import { createPrivateKey, X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import type { RegistryData } from "../../../shared/gen/kkctl/v1/bundle_pb.ts";
import { OWN_REGISTRY } from "../../../shared/own-registry.ts";
import type { ReadContext, ReadHost } from "../../host/host.ts";
import type { ActContext, Difference, Resource } from "../resource.ts";

const DAY_MS = 86_400_000;
const LIFETIME_MS = 3650 * DAY_MS;
const RENEW_WITHIN_MS = 365 * DAY_MS;
const TLS_FILES = [OWN_REGISTRY.key, OWN_REGISTRY.certificate, OWN_REGISTRY.ca];

interface State {
  readonly hasFolder: boolean;
  readonly tlsCurrent: boolean;
}

/** The resource for the own registry's folder and its TLS identity. */
export const registryData: Resource<RegistryData, State> = {
  async observe({ folder, tlsName }: RegistryData, { host }: ReadContext): Promise<State> {
    const hasFolder = (await host.stat(folder))?.type === "directory";
    return { hasFolder, tlsCurrent: tlsName === "" || (await servesName(host, tlsName)) };
  },

  compare({ folder, tlsName }: RegistryData, { hasFolder, tlsCurrent }: State): Difference | undefined {
    const changes = [...(hasFolder ? [] : [`create ${folder}`]), ...(tlsCurrent ? [] : [`certify ${tlsName}`])];
    return changes.length > 0 ? { summary: changes.join(", ") } : undefined;
  },

  async apply({ folder, tlsName }: RegistryData, state: State, { host, files }: ActContext): Promise<void> {
    if (!state.hasFolder) await host.makeFolder(folder, 0o700);
    if (state.tlsCurrent) return;
    const { createAuthority, issueCredentials } = await import("../../../shared/tls/issue.ts");
    // The CA's key is never stored, so the CA that every node trusts can vouch for nothing else.
    const authority = await createAuthority("kkctl registry CA");
    const options = { hosts: [tlsName], lifetimeMs: LIFETIME_MS };
    const issued = await issueCredentials(authority, { role: "node", name: "registry" }, options);
    await files.write(OWN_REGISTRY.key, issued.keyPem, { mode: 0o600 });
    await files.write(OWN_REGISTRY.certificate, issued.certificatePem);
    await files.write(OWN_REGISTRY.ca, issued.caPem);
  },

  async unmanage(
    { folder }: RegistryData,
    _: State,
    { host, purge }: ActContext & { readonly purge: boolean },
  ): Promise<void> {
    for (const path of TLS_FILES) await host.remove(path);
    // All that distribution writes is under this name, and the folder may hold other things.
    if (purge) await host.removeTree(`${folder}/docker/registry`);
  },
};

async function servesName(host: ReadHost, name: string): Promise<boolean> {
  const [key = "", certificate = "", ca = ""] = await Promise.all(TLS_FILES.map((path) => host.readText(path)));
  try {
    const leaf = new X509Certificate(certificate);
    return (
      (isIP(name) ? leaf.checkIP(name) : leaf.checkHost(name)) !== undefined &&
      leaf.checkPrivateKey(createPrivateKey(key)) &&
      leaf.verify(new X509Certificate(ca).publicKey) &&
      Date.parse(leaf.validTo) - Date.now() > RENEW_WITHIN_MS
    );
  } catch {
    return false;
  }
}
