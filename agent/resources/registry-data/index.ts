import { createPrivateKey, X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import { KkError } from "../../../shared/errors.ts";
import type { RegistryData } from "../../../shared/gen/kkctl/v1/bundle_pb.ts";
import { OWN_REGISTRY } from "../../../shared/own-registry.ts";
import type { ReadContext, ReadHost } from "../../host/host.ts";
import type { ActContext, Difference, Resource } from "../resource.ts";

const DAY_MS = 86_400_000;
const LIFETIME_MS = 3650 * DAY_MS;
const RENEW_WITHIN_MS = 365 * DAY_MS;
const OWN_CA_NAME = "kkctl registry CA";
const TLS_FILES = [OWN_REGISTRY.key, OWN_REGISTRY.certificate, OWN_REGISTRY.ca];

interface State {
  readonly hasFolder: boolean;
  readonly tlsCurrent: boolean;
}

/** The resource for the own registry's folder and its TLS identity. */
export const registryData: Resource<RegistryData, State> = {
  async observe({ folder, tlsName, issuerCertificate }: RegistryData, { host }: ReadContext): Promise<State> {
    const hasFolder = (await host.stat(folder))?.type === "directory";
    return { hasFolder, tlsCurrent: tlsName === "" || (await servesName(host, tlsName, issuerCertificate)) };
  },

  compare(
    { folder, tlsName, issuerCertificate }: RegistryData,
    { hasFolder, tlsCurrent }: State,
  ): Difference | undefined {
    if (!tlsCurrent && issuerCertificate) refuseEnded(new X509Certificate(issuerCertificate));
    const changes = [...(hasFolder ? [] : [`create ${folder}`]), ...(tlsCurrent ? [] : [`certify ${tlsName}`])];
    return changes.length > 0 ? { summary: changes.join(", ") } : undefined;
  },

  async apply(spec: RegistryData, state: State, { host, files }: ActContext): Promise<void> {
    const { folder, tlsName, issuerCertificate, issuerKey } = spec;
    if (!state.hasFolder) await host.makeFolder(folder, 0o700);
    if (state.tlsCurrent) return;
    const { createAuthority, issueForServer } = await import("../../../shared/tls/issue.ts");
    // The key of a CA that is made here is never stored, so that CA can vouch for nothing else.
    const authority = issuerKey
      ? { certificatePem: issuerCertificate, keyPem: issuerKey }
      : await createAuthority(OWN_CA_NAME);
    const issued = await issueForServer(authority, tlsName, LIFETIME_MS);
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

function refuseEnded({ validTo }: X509Certificate): void {
  if (Date.parse(validTo) > Date.now()) return;
  throw new KkError({
    code: "plan-invalid",
    message: `the CA in ownRegistry.issuer ended on ${validTo}, so no node would trust what it signs`,
    remedy: "Give a CA that is still valid, or remove `issuer` to have the node make one.",
  });
}

async function servesName(host: ReadHost, name: string, issuer: string): Promise<boolean> {
  const [key = "", certificate = "", ca = ""] = await Promise.all(TLS_FILES.map((path) => host.readText(path)));
  try {
    const [leaf, signer] = [new X509Certificate(certificate), new X509Certificate(ca)];
    // No certificate outlasts its CA, so a renewal near the CA's end would gain nothing.
    const due = Math.min(Date.now() + RENEW_WITHIN_MS, Date.parse(signer.validTo) - DAY_MS);
    return (
      (isIP(name) ? leaf.checkIP(name) : leaf.checkHost(name)) !== undefined &&
      leaf.checkPrivateKey(createPrivateKey(key)) &&
      leaf.verify(signer.publicKey) &&
      (issuer ? ca === issuer : signer.subject === `CN=${OWN_CA_NAME}`) &&
      Date.parse(leaf.validTo) > due
    );
  } catch {
    return false;
  }
}
