import { KkError } from "../../shared/errors.ts";
import { type Credentials, checkCredentials, describeCertificate } from "../../shared/tls/credentials.ts";
import type { Host } from "../host/host.ts";

const FOLDER = "/var/lib/kkctl/identity";
/** The credentials are one file, so that a crash cannot part a key from its certificate. */
const CREDENTIALS = `${FOLDER}/credentials.json`;
const PENDING_KEY = `${FOLDER}/pending-key.pem`;
const FORMAT = 1;

/** The part of a host that keeping credentials needs. */
export type IdentityHost = Pick<Host, "readText" | "write" | "remove" | "makeFolder">;

/** A node's signed certificate, with its CA's. */
export interface Enrolment {
  readonly caPem: string;
  readonly certificatePem: string;
}

/** Reads the agent's credentials, or gives undefined if it is not enrolled. */
export async function readCredentials(host: IdentityHost): Promise<Credentials | undefined> {
  const text = await host.readText(CREDENTIALS);
  if (text === undefined) return undefined;
  try {
    const { format, caPem, certificatePem, keyPem } = JSON.parse(text) as Credentials & { format: number };
    if (format !== FORMAT) throw new Error(`format ${format}`);
    checkCredentials({ caPem, certificatePem, keyPem }, CREDENTIALS);
    return { caPem, certificatePem, keyPem };
  } catch {
    // The parser's own message could quote the key.
    const message = `${CREDENTIALS} is damaged, or from a newer agent`;
    throw new KkError({ code: "credentials-invalid", message, remedy: "Delete it, and enrol the agent again." });
  }
}

/** Reads the agent's credentials, and throws if it is not enrolled. */
export async function loadCredentials(host: IdentityHost): Promise<Credentials> {
  const credentials = await readCredentials(host);
  if (credentials) return credentials;
  throw new KkError({
    code: "credentials-invalid",
    message: "this agent is not enrolled",
    remedy:
      "Run `kkctl apply PLAN`, or pipe `kk-agent request` through `kkctl agent sign NODE --plan NAME` into `kk-agent enrol`.",
  });
}

/** Makes a certificate request for a new key, which waits beside the one in use until its certificate comes. */
export async function requestCertificate(host: IdentityHost): Promise<string> {
  const { createRequest, generateKey } = await import("../../shared/tls/issue.ts"); // a serving agent rarely needs it
  const keyPem = (await host.readText(PENDING_KEY)) ?? generateKey();
  await host.makeFolder(FOLDER, 0o700);
  await host.write(PENDING_KEY, keyPem, { mode: 0o600 });
  return createRequest(keyPem);
}

/** Pairs a certificate with the waiting key. It changes to another CA only if told to take over. */
export async function acceptCertificate(
  host: IdentityHost,
  { caPem, certificatePem }: Enrolment,
  { takeOver }: { readonly takeOver: boolean },
): Promise<Credentials> {
  const keyPem = await host.readText(PENDING_KEY);
  if (keyPem === undefined) {
    const message = "this agent has asked for no certificate";
    throw new KkError({ code: "credentials-invalid", message, remedy: "Start with `kk-agent request`." });
  }
  const credentials = { caPem, certificatePem, keyPem };
  checkCredentials(credentials, "the certificates given");
  if (describeCertificate(certificatePem).identity?.role !== "node") {
    const message = "the certificate given is not a node's";
    throw new KkError({ code: "credentials-invalid", message, remedy: "Get one from `kkctl agent sign`." });
  }
  if (!takeOver) refuseOtherCa(await readCredentials(host), caPem);
  await host.write(CREDENTIALS, JSON.stringify({ format: FORMAT, ...credentials }), { mode: 0o600 });
  await host.remove(PENDING_KEY);
  return credentials;
}

/** Throws if the agent is enrolled under another CA than this one. */
export function refuseOtherCa(current: Credentials | undefined, caPem: string): void {
  if (!current || describeCertificate(current.caPem).fingerprint === describeCertificate(caPem).fingerprint) return;
  const { label, issuer } = describeCertificate(current.certificatePem);
  throw new KkError({
    code: "agent-foreign",
    message: `this agent is enrolled as ${label} under another CA, "${issuer}"`,
    remedy: "Use that coordinator, or add --take-over.",
  });
}
